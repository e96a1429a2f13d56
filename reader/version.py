"""The package's version with `+reader`, so that pip tells the two wheels apart."""

import re
from pathlib import Path

_source = (Path(__file__).parents[1] / "faceshard/__init__.py").read_text()
__version__ = re.findall(r'__version__ = "(.+)"', _source)[0] + "+reader"
