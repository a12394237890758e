"""Work on a Ray cluster. Ray Data maps functions over the log, and Ray Train starts the training workers."""
