"""Which of a log's rows a run uses, and for what."""
