"""Scoring a model on labelled rows, and deciding whether it may be published."""
