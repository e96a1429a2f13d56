"""`faceshard submission`, and the manual's pages on exports and scores."""

import re
import shlex

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from faceshard.pipeline.scoring.fill import filled
from faceshard.pipeline.scoring.sets import SETS
from tests.challenges.files import COMPOUND_HEADER, MULTI_TASK_HEADER, UNITS, refusal, succeed, write
from tests.helpers import ROOT, cli, rows


def keys(folder, *numbers):
    return [f"{folder}/{number:05d}.jpg" for number in numbers]


def words(dataset, folder, header, listed, predictions_header, predictions):
    template = write(folder / "template.txt", header, [[key, ""] for key in listed])
    file = write(folder / "predictions.csv", predictions_header, predictions)
    return "submission", dataset, file, "--template", template, "--out", folder / "out.txt"


SEEN = list(zip(keys("07", 1, 2, 3, 6, 7, 8), range(1, 7), strict=True))


def test_compound_keeps_the_template_and_fills_from_the_same_video(wild, tmp_path):
    listed = keys("empty", 1, 2) + keys("07", 10, *range(1, 10), 4) + keys("duo", 1)
    predictions = [*SEEN[::-1], ("duo/00001.jpg", 5), ("duo/00002.jpg", 3)]
    command = words(wild.dataset, tmp_path, COMPOUND_HEADER, listed, "", predictions)
    assert succeed(*command, "--json") == {
        "rows": 14,
        "filled": 7,
        "no_face": 5,
        "beyond_end": 2,
        "forced": 0,
        "constant": 2,
        "clipped": 0,
        "unused": 1,
    }
    ids = [0, 0, 6, 1, 2, 3, 3, 4, 4, 5, 6, 6, 3, 5]
    expected = write(tmp_path / "expected", COMPOUND_HEADER, zip(listed, ids, strict=True))
    assert (tmp_path / "out.txt").read_bytes() == expected.read_bytes()
    assert "filled 7 of them" in succeed(*command)


def test_multi_task_from_probabilities(static, tmp_path):
    header = ",".join(["source", "frame", "valence", "arousal", "expression", *UNITS])
    predictions = [
        ["77", n, n / 8, 1e-5, name, *[n / 16] * 12] for n, name in ((1, "fear"), (8, "other"), (9, "sad"))
    ]
    succeed(
        *words(static.dataset, tmp_path, MULTI_TASK_HEADER, keys("77", 9, 1, 5, 8, 1), header, predictions)
    )
    first, eighth = "0.125,0.00001,3" + ",0" * 12, "1.0,0.00001,7" + ",1" * 12
    assert (tmp_path / "out.txt").read_text().splitlines() == [
        MULTI_TASK_HEADER,
        "77/00009.jpg,1.0,0.00001,5" + ",1" * 12,
        f"77/00001.jpg,{first}",
        f"77/00005.jpg,{eighth}",
        f"77/00008.jpg,{eighth}",
        f"77/00001.jpg,{first}",
    ]


def test_each_of_two_people_gets_their_own_tracks_predictions(wild, tmp_path):
    faces = [face for face in rows(wild.dataset)["faces"] if face["source"] == "duo.mp4"]
    predictions = [
        ["duo.mp4", face["frame"], face["track"], np.sign(face["box"][0] - 160), face["frame"] / 4]
        for face in faces
    ]
    listed = keys("duo_right", 1, 4) + keys("duo_left", 3, 4)
    header = "image_location,valence,arousal"
    succeed(*words(wild.dataset, tmp_path, header, listed, "source,frame,track,valence,arousal", predictions))
    values = [line.split(",", 1)[1] for line in (tmp_path / "out.txt").read_text().splitlines()[1:]]
    assert values == ["1.0,0.0", "1.0,0.0", "-1.0,0.5", "-1.0,0.5"]


@pytest.mark.parametrize(
    ("listed", "predictions", "message", "can_force"),
    [
        (
            keys("07", *range(1, 9)),
            SEEN[:4],
            "2 of the template's pictures, such as 07/00007.jpg, that have",
            True,
        ),
        (keys("07", 1, 39), SEEN, "more than 30 frames past the end", True),
        (keys("07", 1) + keys("08", 1), SEEN, "not in the dataset", True),
        (keys("solo", 1), SEEN, "none of the template's keys", False),
        (keys("07", 1), [("07/00000.jpg", 1), *SEEN], "one frame off", False),
        (keys("07", 1), [("07/00001.jpg", 2), *SEEN], "its expression differs", False),
        (keys("07", 1), [("07/00001.jpg", 7)], "but the ids are", False),
        (keys("07", 1), [("07/00001.jpg", "fear")], "it predicts fear", False),
        (keys("07", 1), [("07/00001.jpg", 0.1, 0.2)], "there is no expression", False),
        (["=cmd/00001.jpg"], SEEN, "a template's rows start like", False),
    ],
)
def test_a_wrong_file_is_not_filled(wild, tmp_path, listed, predictions, message, can_force):
    command = words(wild.dataset, tmp_path, COMPOUND_HEADER, listed, "", predictions)
    assert message in refusal(*command)
    assert not (tmp_path / "out.txt").exists()
    assert ("only because of --force" in cli(*command, "--force").out) == can_force


def test_no_other_file_is_replaced(wild, tmp_path):
    *command, out = words(wild.dataset, tmp_path, COMPOUND_HEADER, keys("07", 1), "", SEEN)
    out.write_text("mine")
    for target in (out, tmp_path / "template.txt", tmp_path / "predictions.csv", tmp_path):
        assert "Give a new file" in refusal(*command, target)
    assert out.read_text() == "mine"


@given(st.dictionaries(st.tuples(st.integers(0, 2), st.integers(0, 9)), st.booleans(), min_size=1))
def test_filling_takes_the_nearest_of_the_same_person(has):
    places = list(has)
    values = np.array([row + 1 if has[place] else np.nan for row, place in enumerate(places)])
    result, lone = filled(values, *np.array(places).T, 0)
    for row, (group, frame) in enumerate(places):
        near = [
            (abs(f - frame), f, value)
            for (g, f), value in zip(places, values, strict=True)
            if g == group and has[g, f]
        ]
        assert (result[row], lone[row]) == (min(near)[2] if near else 0, not near)


def test_the_manual_runs(static, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "dataset").symlink_to(static.dataset)
    listed = keys("77", 1, 2, 8, 9)
    write(tmp_path / "template.txt", MULTI_TASK_HEADER, [[key] for key in listed])
    for name, names in (("val.csv", [row[0] for row in static.val]), ("test.csv", listed)):
        write(tmp_path / name, MULTI_TASK_HEADER, [[key, 0.1, 0.2, 3, *[1] * 12] for key in names])
    pages = "".join((ROOT / "docs" / name).read_text() for name in ("exports.md", "scoring.md"))
    names = {}
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", pages, re.DOTALL):
        if language == "python":
            exec(code, names)
        for line in code.splitlines() * (language == "sh"):
            succeed(*shlex.split(line, comments=True)[1:])
    assert (names["picture"].shape, names["row"]["split"]) == ((16, 16, 3), "train")
    assert names["agreement"] == pytest.approx(4 / 7)
    helps = "".join(succeed(command, "--help") for command in ("export", "score", "submission"))
    documented = {*re.findall(r"--[a-z-]+", helps), *SETS} - {"--help"}
    assert [each for each in documented if each not in pages or each not in helps] == []
