"""From encoded rows to a trained, calibrated model: the loop, the search and warm starts."""
