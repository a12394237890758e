"""From raw columns to the model's batch: statistics, schema inference and the encoder."""
