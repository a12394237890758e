"""TFX's eight components, one a file. `tfctr.pipeline.flow` runs them in order."""
