"""The user's own table."""

import datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from faceshard.errors import UsageError
from tests.labels.downloads import MEDIA, cells, read, write

FILES = dict.fromkeys(("day1/a.mp4", "day1/b.mp4", "day2/b.mp4", "Photo.JPG"), MEDIA)


@pytest.fixture
def load(tmp_path):
    def load(text, more=(), **settings):
        write(tmp_path, FILES | {"labels.csv": text} | dict(more))
        return read(tmp_path / "labels.csv", tmp_path, **settings)

    return load


def test_by_source(load):
    found = load(
        "File;Emotion;Valence;AU 12;AU06 intensity;Subject;Split;Comment\n"
        "A;Happy;0,5;TRUE;3;007;Training;x\nday2\\b.avi;Sadly Angry;-5;9;1;008;dev\n"
        "photo.jpg;;;0;;;\ngone.mp4;-1;1;0;0;;test\n"
    )
    assert cells(found, "source frame expression valence au12 au6 au6_intensity subject split_au") == [
        ("day1/a.mp4", None, "happiness", 0.5, 1, 1, 3, "007", "train"),
        ("day2/b.mp4", None, "sadly_angry", None, None, 0, 1, "008", "val"),
        ("Photo.JPG", 0, None, None, 0, None, None, None, None),
        (None, None, None, 1.0, 0, 0, 0, None, "test"),
    ]
    assert list(found.expressions.values()) == ["happiness", "sadly_angry"]
    assert found.notes[0].endswith("not used: comment.")


def test_by_frame_with_repeats_under_two_spellings(load):
    found = load("video,frame,person,valence\na,0,left,0.1\na,0,Right,0.2\nA.mp4,0,left,0.3\na,7,,0.4\n")
    assert cells(found, "key frame person valence") == [
        ("a_left/0", 0, "left", None),
        ("a_right/0", 0, "right", 0.2),
        ("a/7", 7, None, 0.4),
    ]
    assert "labels.csv line 2, labels.csv line 4" in found.notes[0]


def test_frames_that_seem_to_count_from_one_must_be_declared(load):
    text = "video,frame,arousal\n" + "".join(f"a,{number},0\n" for number in range(1, 7))
    with pytest.raises(UsageError, match=r"line 2: .*labels\.first_frame=1"):
        load(text)
    assert [cells(load(text, first_frame=first), "frame")[0] for first in (0, 1)] == [(1,), (0,)]
    with pytest.raises(UsageError, match="line 8: it has a frame 0"):
        load(text + "a,0,0\n", first_frame=1)


def test_by_span(load):
    found = load(
        "video,Start,End (ms),expression\na,0,1500,fear\na,00:00:01.5,61100,sad\na,1:01.1,70000,fear\n"
    )
    assert cells(found, "frame start_time end_time") == [(None, 0, 1.5), (None, 1.5, 61.1), (None, 61.1, 70)]


def test_pictures_of_a_sequence(load):
    found = load("image,au1\ntake/0007.png,1\ntake/0009.png,0\n", {"take/0007.png": MEDIA}, sequences=True)
    assert cells(found, "source frame au1") == [("take", 7, 1), ("take", 9, 0)]


def test_a_folder_of_several_sequences(load):
    pictures = dict.fromkeys(("take/left_1.png", "take/right_1.png"), MEDIA)
    found = load("image,au1\ntake/right_1.png,1\n", pictures, sequences=True)
    assert cells(found, "source frame") == [("take/right_#", 1)]
    with pytest.raises(UsageError, match=r"decode\.sequences=true"):
        load("video,frame,au1\ntake,1,1\n")


def test_boxes_tell_the_faces_of_a_photo_apart(load):
    found = load("image,x1,y1,x2,y2,valence\nphoto,0,0,10,10,0.1\nphoto,20,0,30,10.5,0.2\na,0,0,5,5,0.3\n")
    assert cells(found, "box valence") == [([0, 0, 10, 10], 0.1), ([20, 0, 30, 10.5], 0.2), (None, 0.3)]


def test_own_ids_and_names(load):
    found = load("video,expression\na,1\nphoto,Confused\n", expressions=("confused", "Happy"))
    assert cells(found, "expression expression_id") == [("happiness", 1), ("confused", 0)]


def test_parquet(tmp_path):
    table = {
        "source": ["photo", "a"],
        "valence": pa.array([0.1, float("nan")], pa.float32()),
        "au4": [True, None],
        "box": [[1.0, 2.0, 3.0, 4.5], None],
        "start": [None, datetime.timedelta(seconds=1.5)],
        "end": [None, 2],
        "picture": [{"bytes": b"\xff"}, None],
    }
    pq.write_table(pa.table(table), write(tmp_path, FILES) / "labels.parquet")
    assert cells(read(tmp_path / "labels.parquet", tmp_path), "valence au4 box start_time") == [
        (0.1, 1, [1, 2, 3, 4.5], None),
        (None, None, None, 1.5),
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("video,valence\nb,0\n", "day1/b.mp4 or .*day2/b.mp4"),
        ("video,valence\na,7\n", "line 2: valence is '7'"),
        ("video,valence\na,0,5\n", "line 2: it has 3 cells"),
        ("video,valence\n,0\n", "line 2: video is '', but it may not be empty"),
        ("video,expression\n\na,hapy\n", "line 3: expression is 'hapy', but it must be one of"),
        ("video,expression\na,4\n", "line 2: .*labels.expressions"),
        ("video,au1\na,3\n", "line 2: au1 is '3'"),
        ("video,au1,AU01\na,1,0\n", "line 1: two columns mean au1"),
        ("video,frame,valence\na,1.5,0\n", "line 2: .*whole number"),
        ("video;frame;valence\na;1.000;0\n", "line 2: .*thousands"),
        ("video,timestamp,valence\na,1,0\n", "line 1: the column timestamp seems to say when"),
        ("video,frame,start,end,valence\na,1,0,1,0\n", "line 2: it has both"),
        ("video,start,end,valence\na,2,1,0\n", "line 2: .*not after the start"),
        ("video,start,end,valence\na,0,9,0\na,1,2,0\na,3,4,1\n", "line 4: its span overlaps that of line 2"),
        ("video,split,valence\na,holdout,0\n", "line 2: split is 'holdout'"),
        ("video,subject,valence\na,1,0\na,2,0\n", "line 3: .*another subject"),
        ("image,x1,y1,x2,y2,valence\nphoto,9,9,5,5,0\n", "line 2: a box is"),
        ("video,valence\na,0\nTotal,0\n", "line 3: 'Total' is no source"),
        ("valence,arousal\n0,0\n", "line 1: no column names the video"),
        ("video,mood\na,fine\n", "line 1: no column holds labels"),
        ("a.mp4,0.5\n", "line 1: expected a header"),
        ("video,valence\n", "holds no labels"),
    ],
)
def test_faults_are_named(load, text, message):
    with pytest.raises(UsageError, match=message):
        load(text)
