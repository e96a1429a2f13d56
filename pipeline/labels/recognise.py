"""Which dataset a path seems to hold. It only ever adds advice to an error."""

import contextlib
import re
from collections import Counter
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.labels.files import walk

_PATHS = {
    "aff_wild2": r"(va|expr|au)_(set|\w+_challenge)/[^/]+/[^/]+\.txt",
    "s_aff_wild2": r"(train|training|validation)_set(_annotations)?\.txt",
    "aff_wild": r"(valence|arousal)/[^/]+\.txt",
    "affectnet": r"\d+_exp\.npy|manually_annotated_file_lists/[^/]+\.csv",
    "afew": r"(angry|happy|sad)/\d{9}\.avi",
    "raf_db": r"list_patition_label\.txt",
    "emotionet": r"datafile_\d+\.txt|emotionet[^/]*\.csv",
    "disfa": r"sn\d+_au\d+\.txt",
    "bp4d": r"[fm]\d{3}_t\d+(_au\d+)?\.csv",
}
_CONTENTS = {
    "s_aff_wild2": r"\w/\d{5}\.jpg(,[-\d.]+){15}\s|image\W+valence\W+arousal\W+expression\W+aus",
    "c_expr_db": r"image_location\W+fearfully_surprised",
    "affectnet": r"subdirectory_filepath|(;[\d.]+){100}",
    "raf_db": r"^(train|test)_\d+\.jpg \d+\s*$",
    "emotionet": r"/n_\d{10}_\d{5}\.jpg",
    "afew": r"^(angry|disgust|fear|happy|neutral|sad|surprise)/\d{9}\b",
    "aff_wild2": r"\A(valence,arousal|neutral,anger,disgust,[a-z,]+|au1,au2,au4,[au\d,]+)\s*$",
}
_MOST_ENTRIES = 50_000
_MOST_OPENED = 20


def recognise(path: Path) -> list[str]:
    """The likeliest format comes first. One download may hold files of several."""
    found: Counter[str] = Counter()
    opened = 0
    with contextlib.suppress(UsageError, OSError):
        for folder, names in walk(path, _MOST_ENTRIES):
            for file in map(folder.joinpath, names[:50]):
                fitting = [n for n, each in _PATHS.items() if re.search(f"/({each})$", file.as_posix(), re.I)]
                if (
                    not fitting
                    and file.suffix.lower() in (".txt", ".csv")
                    and file.is_file()
                    and opened < _MOST_OPENED
                ):
                    opened += 1
                    with file.open(encoding="utf-8-sig", errors="replace") as text:
                        start = text.read(4096)
                    fitting = [n for n, each in _CONTENTS.items() if re.search(each, start, re.I | re.M)]
                found.update(fitting[:1])
    return [name for name, _ in found.most_common()]
