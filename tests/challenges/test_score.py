"""`faceshard score`, against scikit-learn on the label files themselves."""

import unicodedata

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn import metrics as sk

from faceshard import Faces
from faceshard.vocabulary import ABAW_COMPOUND, ABAW_EXPRESSIONS
from tests import media
from tests.challenges.files import (
    COMPOUND_HEADER,
    MULTI_TASK_HEADER,
    UNITS,
    ready_made,
    refusal,
    succeed,
    write,
)
from tests.helpers import build, rows
from tests.labels import downloads

NAMED = ",".join(["key", "valence", "arousal", "expression", *UNITS])


def score(dataset, file, *options):
    return succeed("score", dataset, file, "--json", *options)


def guesses(labels):
    rng = np.random.default_rng(1)
    return [
        [
            row[0],
            *rng.uniform(-1, 1, 2).round(3).tolist(),
            int(rng.integers(8)),
            *rng.integers(0, 2, 12).tolist(),
        ]
        for row in labels
    ]


def official(labels, predictions):
    truth, guess = (np.array([row[1:] for row in side], float) for side in (labels, predictions))
    va, expression, units = truth[:, 0] > -5, truth[:, 2] >= 0, truth[:, 3] >= 0
    total = sk.f1_score(truth[expression, 2], guess[expression, 2], labels=range(8), average="macro")
    total += sk.f1_score(truth[units, 3:], guess[units, 3:], average="macro")
    for a, b in zip(truth[va, :2].T, guess[va, :2].T, strict=True):
        total += np.cov(a, b, bias=True)[0, 1] / (a.var() + b.var() + (a.mean() - b.mean()) ** 2)
    return pytest.approx(total)


def _parquet(path, predictions):
    pq.write_table(pa.table(list(zip(*predictions, strict=True)), NAMED.split(",")), path)


def _scores(path, predictions):
    header = ",".join(["Image", "Valence", "Arousal", *ABAW_EXPRESSIONS[::-1], *UNITS]).replace(",au", ",AU ")
    spread = [
        [*row[:3], *np.eye(8)[7 - row[3]], *(0.3 + 0.4 * unit for unit in row[4:])] for row in predictions
    ]
    write(path, header, spread)


def _by_frame(path, predictions):
    named = [
        [*row[0][:-4].split("/"), *row[1:3], ABAW_EXPRESSIONS[row[3]].title(), *row[4:]]
        for row in predictions
    ]
    write(path, NAMED.replace("key", "source,frame"), named)


def _excel(path, predictions):
    lines = [MULTI_TASK_HEADER.replace(",", ";")]
    lines += [";".join([row[0], *(str(cell).replace(".", ",") for cell in row[1:])]) for row in predictions]
    path.write_text("\r\n".join(["Run 3", "", *lines]), "utf-8-sig")


@pytest.mark.parametrize(
    "save",
    [
        lambda path, rows: write(path, MULTI_TASK_HEADER, [*rows[::-1], rows[3]]),
        lambda path, rows: write(path, "", rows),
        lambda path, rows: write(path, NAMED, [[f"D:\\Crops\\{row[0].upper()}", *row[1:]] for row in rows]),
        _parquet,
        _scores,
        _by_frame,
        _excel,
    ],
)
def test_every_layout_gives_the_official_score(static, tmp_path, save):
    predictions = guesses(static.val)
    save(tmp_path / "p", predictions)
    report = score(static.dataset, tmp_path / "p")
    assert (report["split"], list(report["metrics"])) == ("val", ["abaw-mtl"])
    assert report["score"] == official(static.val, predictions)


def test_splits(static, tmp_path):
    labels = static.train + static.val
    predictions, train = guesses(labels), len(static.train)
    file = write(tmp_path / "p", NAMED, predictions)
    assert score(static.dataset, file)["score"] == official(static.val, predictions[train:])
    assert score(static.dataset, file, "--split", "all")["score"] == official(labels, predictions)
    assert "no label to score in test" in refusal("score", static.dataset, file, "--split", "test")
    report = score(static.dataset, write(file, NAMED, predictions[:train]))
    assert (report["split"], report["score"]) == ("train", official(static.train, predictions[:train]))


def test_labels_without_a_face_count(static, tmp_path):
    predictions = guesses(static.val)
    file = write(tmp_path / "p", NAMED, [predictions[0], *predictions[2:-1]])
    message = refusal("score", static.dataset, file)
    assert "2 of the labels in val, such as v_left/00005.jpg" in message and "--fill" in message
    report = score(static.dataset, file, "--fill")
    expected = [predictions[0], predictions[0], *predictions[2:-1], predictions[-2]]
    assert (report["score"], report["filled"]) == (official(static.val, expected), 2)
    assert "Is the file whole" in refusal(
        "score", static.dataset, write(file, NAMED, predictions[:9]), "--fill"
    )


@pytest.mark.parametrize(
    ("header", "change", "options", "message"),
    [
        (NAMED, lambda rows: [*rows, [rows[1][0], 0.99, *rows[1][2:]]], (), "same label as line 3"),
        (NAMED, lambda rows: [[f"x{row[0]}", *row[1:]] for row in rows], (), "No row of"),
        (NAMED, lambda rows: [[*row[:3], 8, *row[4:]] for row in rows], (), "but the ids are 0 neutral"),
        (NAMED, lambda rows: [[*row[:-1], -3.2] for row in rows], (), "from 0 to 1"),
        (
            NAMED,
            lambda rows: [[row[0], "nan", *row[2:]] for row in rows],
            (),
            "it has no valence, but its label is known",
        ),
        (NAMED[:-5], lambda rows: [row[:-1] for row in rows], (), "no column au26"),
        (MULTI_TASK_HEADER, lambda rows: [*rows[:-1], rows[-1][:7]], (), "it has 7 cells"),
        ("", lambda rows: [row[:5] for row in rows], (), "a row should hold"),
        ("valence,arousal", lambda rows: [row[1:3] for row in rows], (), "no column says what a row is for"),
        (NAMED, list, ("--metric", "soa"), "no tags"),
        (NAMED, list, ("--metric", "f2"), "no metric 'f2'"),
        (NAMED, list, ("--metric", "abaw-compound"), "This challenge has no expression"),
        (NAMED, list, ("--classes", "awed"), "the dataset has no awed"),
    ],
)
def test_refusals(static, tmp_path, header, change, options, message):
    file = write(tmp_path / "p", header, change(guesses(static.val)))
    assert message in refusal("score", static.dataset, file, *options)


def test_each_task_has_its_own_split_and_bystanders_do_not_count(wild, tmp_path):
    labels = rows(wild.dataset)["labels"]
    exact = [
        [
            row["source"],
            row["frame"],
            row["track"] if row["face_found"] else "",
            row["valence"] or 0,
            row["arousal"] or 0,
            row["expression"] or "other",
        ]
        for row in labels
    ]
    header = "source,frame,track,valence,arousal,expression"
    file = write(tmp_path / "p", header, [["batch2/pair.mp4", 0, 7, 1, 1, "fear"], *exact])
    report = score(wild.dataset, file)
    assert (report["labels"], report["unused"]) == ({"va": 8, "expression": 10}, 1)
    assert [figures["score"] for figures in report["metrics"].values()] == pytest.approx([1, 1])
    report = score(wild.dataset, file, "--split", "train")
    assert (report["labels"]["va"], list(report["metrics"])) == (10, ["ccc"])
    vague = write(file, header.replace("track,", ""), [row[:2] + row[3:] for row in exact])
    assert "could be for pair_left/00001.jpg" in refusal("score", wild.dataset, vague)


def test_compound(wild, tmp_path):
    keys = [f"07/{number:05d}.jpg" for number in range(1, 9)]
    truth, guess = [0, 0, 1, 1, 6, 6, 6, 2], [0, 1, 1, 1, 6, 6, 5, 2]
    labels = write(tmp_path / "l.txt", COMPOUND_HEADER, zip(keys, truth, strict=True))
    build(wild.root / "videos/07.mp4", tmp_path / "d", "--recipe", "c-expr-db", "--labels", labels)
    backwards = "image_location," + ",".join(ABAW_COMPOUND[::-1])
    for header, ids in ((COMPOUND_HEADER, guess), ("", guess), (backwards, [6 - each for each in guess])):
        report = score(tmp_path / "d", write(tmp_path / "p", header, zip(keys, ids, strict=True)))
        assert report["metrics"]["abaw-compound"]["score"] == pytest.approx((2 / 3 + 0.8 + 1 + 0.8) / 7)


def test_raf_db_takes_names_or_its_own_ids(tmp_path):
    truth = {"test_0001": 4, "test_0002": 4, "test_0003": 4, "test_0004": 1, "test_0005": 7, "train_00001": 2}
    labels = write(
        tmp_path / "basic/list_patition_label.txt", "", [[f"{k}.jpg {v}"] for k, v in truth.items()]
    )
    names = [f"{name}_aligned.jpg" for name in truth if name != "test_0005"]
    dataset = ready_made(tmp_path, names, "--set", "labels.format=raf_db", "--labels", labels)
    keys = [f"{name}.jpg" for name in truth]
    named = write(
        tmp_path / "p", "key,expression", zip(keys, ["happy", "happy", "other", "surprise"], strict=False)
    )
    assert "--skip-absent" in refusal("score", dataset, named)
    report = score(dataset, named, "--skip-absent")
    assert (report["split"], report["metrics"], report["skipped"]) == (
        "test",
        {"uar": {"score": pytest.approx(5 / 6)}},
        1,
    )
    ids = list(zip(keys, [4, 4, 2, 1, 4, 2], strict=True))
    assert "ids mean other things" in refusal("score", dataset, write(tmp_path / "p", "key,expression", ids))
    file = write(tmp_path / "p", "key,expression_id", ids)
    report = score(dataset, file, "--metric", "accuracy,f1", "--metric", "emotionet-expression")
    f1 = (2 / 3 + 1) / 7
    assert [each["score"] for each in report["metrics"].values()] == pytest.approx(
        [0.6, f1, (f1 + 5 / 9) / 2]
    )
    assert score(dataset, file, "--metric", "f1", "--classes", "Happy,surprise")["score"] == pytest.approx(
        0.9
    )


def test_the_readers_numbers_are_not_taken_for_abaws_ids(tmp_path):
    labels = write(tmp_path / "l.csv", "image,expression", [["a.jpg", "neutral"], ["b.jpg", "happy"]])
    dataset = ready_made(tmp_path, ["a.jpg", "b.jpg"], "--labels", labels)
    numbers = [[face["key"], face["expression"]] for face in Faces(dataset)]
    assert "ids mean other" in refusal("score", dataset, write(tmp_path / "p", "key,expression", numbers))


def _small(path):
    if path.suffix.lower() == ".jpg":
        return media.face_photo(path, len(str(path)) % 9)
    return media.write_video(path, [media.scene((160, 128), (70, 64, 70))] * 4, media.MPEG4)


@pytest.mark.parametrize(
    ("name", "labels", "expected"),
    [
        ("afew", "", {"accuracy": 1 / 2}),
        ("affectnet", "Manually_Annotated_file_lists", {"ccc": 0, "f1": 0}),
        ("aff_wild", "annotations", {"ccc": 0}),
        ("emotionet", "lists", {"emotionet-expression": (1 / 3 + 1) / 2, "emotionet-au": 1 / 2}),
        ("disfa", "ActionUnit_Labels", {"au-f1": (2 / 5 + 2 / 3) / 2}),
        ("bp4d", "AUCoding", {"au-f1": 1 / 12}),
        ("bp4d_plus", "AUCoding", {"au-f1": (2 / 3 + 0 + 2 / 3) / 3}),
    ],
)
def test_each_datasets_usual_metrics(tmp_path, out, name, labels, expected):
    """For a model that sees happiness and every action unit everywhere."""
    folder = downloads.write(tmp_path / "in", downloads.DOWNLOADS[name], _small)
    settings = ("--set", f"labels.format={name}", "--set", f"decode.sequences={'bp4d' in name}")
    build(folder, out, "--labels", folder / labels, *settings)
    faces = Faces(out)
    header = ",".join(["source,frame,valence,arousal,expression", *(f"au{n}" for n in faces.action_units)])

    def saved(expression):
        values = [0, 0, expression, *[1] * len(faces.action_units)]
        return write(tmp_path / "p", header, [[face["source"], face["frame"], *values] for face in faces])

    found = score(out, saved("happy"), "--skip-absent")["metrics"]
    assert {metric: each["score"] for metric, each in found.items()} == pytest.approx(expected)
    assert "ids mean other" in refusal("score", out, saved(3))  # AFEW's Happy, if its folders are sorted


def test_an_exports_names_are_not_taken_for_their_neighbours(tmp_path):
    truth = [[0, 1], [1, 1], [0, ""], [1, 0]]
    labels = [[f"take/{frame:05d}.jpg", *units] for frame, units in enumerate(truth)]
    options = (
        "--set",
        "decode.sequences=true",
        "--labels",
        write(tmp_path / "l.csv", "image,au1,au2", labels),
    )
    dataset = ready_made(tmp_path, [row[0] for row in labels], *options)
    guess = [[0, 1], [1, 0], [0, 1], [1, 0]]
    for first in (0, 1):
        named = [[f"take/{frame:05d}.jpg", *units] for frame, units in enumerate(guess, first)]
        file = write(tmp_path / "p", "image,AU1,AU2", named)
        assert score(dataset, file)["metrics"]["au-f1"] == pytest.approx(
            {"f1_au1": 1, "f1_au2": 2 / 3, "score": 5 / 6}
        )
    assert score(dataset, file, "--units", "AU1")["score"] == 1
    assert score(dataset, file, "--metric", "emotionet-au")["score"] == pytest.approx(5 / 6)
    both = write(file, "image,AU1,AU2", [["take/00000.jpg", 0, 0], *named])
    assert "two ways" in refusal("score", dataset, both)


def test_a_span_and_a_frame_may_label_one_face(wild, tmp_path):
    rows = [["07.mp4", "", 0, 0.1, "fear", ""], *(["07.mp4", n, "", "", "", n / 4] for n in range(3))]
    labels = write(tmp_path / "l.csv", "video,frame,start_time,end_time,expression,valence", rows)
    build(wild.root / "videos/07.mp4", tmp_path / "d", "--labels", labels)
    guess = [["07", n, "fear" if n else "anger", n / 4 + 0.25] for n in range(8)]
    report = score(tmp_path / "d", write(tmp_path / "p", "source,frame,expression,valence", guess))
    assert (report["split"], report["score"], report["labels"]) == ("all", None, {"va": 3, "expression": 3})
    assert [each["score"] for each in report["metrics"].values()] == pytest.approx([4 / 7, 0.8])


TAGS = "source,scenes:beach,scenes:park,objects:dog,objects:ball,actions:running,Action: Sitting Down"
SCORES = [
    ["0.mp4", 0.9, 0.1, 0.8, 0.5, 0.9, 0.2],
    ["1.mp4", 0.4, 0.6, 0.7, 0.5, 0.8, 0.1],
    ["2.mp4", 0.5, 0.5, 0.1, 0.5, 0.7, 0.0],
    ["3.mp4", 0.1, 0.9, 0.9, 0.9, -2.0, 0.0],
]


def test_soa(tagged, tmp_path):
    file = write(tmp_path / "p", TAGS, SCORES)
    assert "no clip" in refusal("score", tagged.dataset, file)
    scenes, objects, actions = 5 / 6, (1 + 2 / 3) / 2, (29 / 36 + 1 / 2) / 2
    assert score(tagged.dataset, file, "--skip-absent")["metrics"]["soa"] == pytest.approx(
        {"map_scenes": scenes, "map_objects": objects, "map_actions": actions}
        | {"score": scenes / 6 + objects / 3 + actions / 2}
    )
    filled = score(tagged.dataset, file, "--fill")
    assert filled["metrics"]["soa"]["map_scenes"] == pytest.approx(((1 + 2 / 3 + 3 / 5) / 3 + 5 / 6) / 2)
    narrow = write(file, TAGS.rsplit(",", 1)[0], [row[:-1] for row in SCORES])
    assert "no column actions:sitting down" in refusal("score", tagged.dataset, narrow, "--fill")
    one_task = write(file, TAGS[:31], [[row[0][0], *row[1:3]] for row in SCORES])
    assert score(tagged.dataset, one_task, "--skip-absent")["metrics"] == {
        "map-scenes": {"score": pytest.approx(scenes)}
    }


@pytest.mark.parametrize("header", ["source,FrameNumber", "key,frame"])
def test_names_may_be_in_another_form_of_unicode(tmp_path, out, header):
    names = ["été.png", "Ångström.png", "plain.png"]
    for shift, name in enumerate(names):
        media.face_photo(tmp_path / "photos" / name, shift)
    lines = "".join(f"{name},0,0.{number},0.{number}\n" for number, name in enumerate(names))
    (tmp_path / "labels.csv").write_text(f"source,frame,valence,arousal\n{lines}", "utf-8")
    build(tmp_path / "photos", out, "--labels", tmp_path / "labels.csv")
    lines = unicodedata.normalize("NFD", lines)
    (tmp_path / "guess.csv").write_text(f"{header},valence,arousal\n{lines}", "utf-16")
    assert score(out, tmp_path / "guess.csv")["score"] == pytest.approx(1)
