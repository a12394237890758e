services:
  serving:
    image: tensorflow/serving
    command:
      - --model_config_file=/models/deployed/models.config
      - --model_config_file_poll_wait_seconds=5
      - --allow_version_labels_for_unavailable_models=true
      # Server-side batching wants columns of one length, which breaks the rank signature.
      - --enable_batching=false
    # The server has no authentication, so only this machine may reach it.
    ports:
      - "127.0.0.1:8500:8500"
      - "127.0.0.1:8501:8501"
    volumes:
      - .:/models/deployed:ro
    restart: unless-stopped
