"""Reading and writing files, in a folder or on S3."""
