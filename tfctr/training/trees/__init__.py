"""Boosted trees on the ids' rates and counts, blended with the model that the search found."""
