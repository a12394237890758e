"""One kind of column a file, as `tfctr.registry` lists them. The other files are what kinds share."""
