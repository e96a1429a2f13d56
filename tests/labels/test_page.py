"""Every command of docs/labels.md, from invented downloads to the labels on faces."""

import re
import shlex
import zlib

import pytest

import faceshard
from tests import media
from tests.assets import MODELS
from tests.helpers import QUICK, ROOT, cli, code_blocks
from tests.labels.downloads import DOWNLOADS, MEDIA, write

PAGE = (ROOT / "docs/labels.md").read_text()
COMMANDS = {
    words[-1].removesuffix(".out"): words[1:]
    for words in map(shlex.split, re.findall(r"(?m)^faceshard build .*", PAGE.replace("\\\n", "")))
}
CROPS = dict.fromkeys(("cropped_aligned/video1_2/00003.jpg", "cropped_aligned/pair_right/00001.jpg"), MEDIA)
OWN = {
    "labels.csv": code_blocks(PAGE, "csv")[0],
    **dict.fromkeys(("footage/interview.mp4", "footage/portrait.jpg"), MEDIA),
}

# The download, its folder, a column, and each labelled face's frame and value by source and frame.
CASES = {
    "s-aff-wild2": ("s_aff_wild2", "s-Aff-Wild2", "valence", [(4, 0.25), (9, None), (120, -0.25)]),
    "aff-wild2": (
        "aff_wild2",
        "Aff-Wild2",
        "au6",
        [(n, None) for n in range(4)] + [(0, 0), (0, 1), (1, None), (1, 1), (2, 0), (2, 1), (3, 0), (3, 1)],
    ),
    "aff-wild2-crops": ("aff_wild2", "Aff-Wild2", "valence", [(1, None), (3, 0.5)]),
    "c-expr-db": ("c_expr_db", "C-EXPR-DB", "split", [(n, "test") for n in range(4)]),
    "aff-wild": ("aff_wild", "Aff-Wild", "arousal", list(enumerate([0.25, 0.5, 0.75, 1]))),
    "affectnet": ("affectnet", "AffectNet", "expression", [(0, "contempt"), (0, None)]),
    "affectnet-npy": ("affectnet_npy", "AffectNet-npy", "expression", [(0, "happiness"), (0, "anger")]),
    "afew": (
        "afew",
        "AFEW",
        "expression",
        [(n, name) for name in (None, "happiness", "anger", "happiness") for n in range(4)],
    ),
    "raf-db": ("raf_db", "RAF-DB", "expression", [(0, "neutral"), (0, "happiness")]),
    "emotionet": ("emotionet", "EmotioNet", "au43", [(0, None), (0, 1)]),
    "disfa": ("disfa", "DISFA", "au12_intensity", list(enumerate([0, 1, 2, 5])) * 2),
    "bp4d": ("bp4d", "BP4D", "au6", [(1, 1), (2, None), (3, None)]),
    "bp4d-plus": ("bp4d_plus", "BP4D+", "au1", [(310, 0), (311, 1)]),
    "own": (None, "", "valence", [(0, 0.6), (1, 0.6), (2, 0.6), (3, 0), (0, -0.4)]),
}


def make(path):
    shift = zlib.crc32("/".join(path.parts[-3:]).encode()) % 9
    if path.suffix.lower() == ".jpg":
        media.face_photo(path, shift)
    elif path.stem == "pair":
        media.write_video(path, [media.scene((256, 128), (60, 64, 70), (190, 64, 70))] * 4)
    else:
        media.face_video(path, 4, shift)


@pytest.mark.parametrize("name", COMMANDS)
def test_command(name, tmp_path, monkeypatch):
    download, folder, column, expected = CASES[name]
    write(tmp_path / folder, DOWNLOADS.get(download, OWN) | (CROPS if "crops" in name else {}), make)
    monkeypatch.chdir(tmp_path)
    result = cli(*COMMANDS[name], "--models", MODELS, "--workers", 0, *QUICK)
    assert result.status == 0, result
    faces = faceshard.open(f"{name}.out").table("faces", ["source", "frame", "key", column]).to_pylist()
    labelled = sorted(
        (each for each in faces if each["key"]), key=lambda each: (each["source"], each["frame"], each["key"])
    )
    assert [(each["frame"], each[column]) for each in labelled] == expected
