"""One reader a format. Each gives raw columns, and leaves their meaning to `tfctr.data.values`."""
