site_name: tfctr
site_description: Click-through-rate models for Keras, from a raw log to TensorFlow Serving.
site_dir: site
use_directory_urls: false  # The built site then opens from disk, without a server.

theme:
  name: readthedocs
  highlightjs: false  # It loads from a CDN. Pygments highlights the code at build time instead.

nav:
  - Home: index.md
  - Tutorials:
      - tutorial-shop.md
      - tutorial-own-model.md
  - Training:
      - pipeline.md
      - data.md
      - encoding.md
      - sklearn.md
      - retraining.md
      - scaling.md
      - storage.md
  - Models:
      - layers.md
      - rankers.md
      - recommendation.md
      - custom-models.md
      - explain.md
  - Deployment:
      - serving.md
  - Reference:
      - api.md
      - performance.md
      - migrating.md
      - architecture.md

validation:
  omitted_files: warn
  anchors: warn

markdown_extensions:
  - toc:
      permalink: true
  - pymdownx.highlight:
      noclasses: true
      pygments_style: default
  - pymdownx.superfences

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: google
            docstring_section_style: list
            docstring_options:
              warn_missing_types: false
              warn_unknown_params: false  # Some classes describe arguments of a Keras base class.
            heading_level: 3
            merge_init_into_class: true
            show_root_heading: true
            show_source: false
