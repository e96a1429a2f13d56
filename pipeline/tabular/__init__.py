"""The one reader of users' tables, behind labels, tags, people files and predictions."""

from faceshard.pipeline.tabular.files import encoding_of, read_json_lines, reading
from faceshard.pipeline.tabular.sheet import NOTHING, NUMBER, Sheet, matches, names_of, word
from faceshard.pipeline.tabular.text import read_sheet

__all__ = [
    "NOTHING",
    "NUMBER",
    "Sheet",
    "encoding_of",
    "matches",
    "names_of",
    "read_json_lines",
    "read_sheet",
    "reading",
    "word",
]
