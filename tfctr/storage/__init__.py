"""Objects in S3 and Google Cloud Storage, behind the part of `pathlib.Path` that tfctr uses."""
