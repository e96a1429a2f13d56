"""The one reader of users' tables, behind labels, tags, people files and predictions."""
