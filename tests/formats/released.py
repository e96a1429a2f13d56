"""Unpacks the datasets that released versions wrote. `make.py` says what they hold."""

import tarfile
from pathlib import Path


def unpack(folder, format=2):
    with tarfile.open(Path(__file__).with_name(f"{format}.tar.gz")) as archive:
        archive.extractall(folder, filter="data")
    return folder
