"""Raw columns, whatever format they came from, to the one type that each kind of feature has."""
