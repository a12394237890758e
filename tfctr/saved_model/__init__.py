"""Writing, checking, quantising and restoring an export."""
