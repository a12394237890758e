"""From a log to a published model, as components that pass artifacts. `runner` joins them."""
