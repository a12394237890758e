"""Graph code that turns one kind of column into slots."""
