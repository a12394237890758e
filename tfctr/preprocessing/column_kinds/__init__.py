"""Which kind of feature a column is, judged from a sample. docs/data.md states the rules."""
