"""Each dataset's reader, on an invented download."""

import re

import numpy as np
import pytest

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import PLACE
from faceshard.pipeline.labels.read import READERS
from faceshard.schemas.tables import label_values
from tests.labels.downloads import (
    AFFECTNET,
    AUS,
    COMPOUND,
    DOWNLOADS,
    EXPRESSIONS,
    FIVE,
    MEDIA,
    cells,
    read,
    row,
    write,
)

SEQUENCES = ("s_aff_wild2", "bp4d", "bp4d_plus")
VA = "annotations/VA_Estimation_Challenge/Train_Set/video1_2.txt"
EXPR = "annotations/EXPR_Recognition_Challenge/Validation_Set/video1_2.txt"
AU = "annotations/AU_Detection_Challenge/Train_Set/pair.txt"
RAF = "basic/EmoLabel/list_patition_label.txt"
PLACES = {"raf_db": ("basic", "basic/Image/original")}


@pytest.fixture
def load(tmp_path):
    def load(name, changed=(), *, path=None, root=None, **settings):
        write(tmp_path, DOWNLOADS[name] | dict(changed))
        usual = PLACES.get(name, ("", ""))
        settings = {"format": name.removesuffix("_npy"), "sequences": name in SEQUENCES} | settings
        return read(tmp_path / (path or usual[0]), tmp_path / (root or usual[1]), **settings)

    return load


@pytest.mark.parametrize("name", DOWNLOADS)
def test_rows_keep_the_contract(load, name):
    found = load(name)
    values = [(each.name, each.type) for each in label_values(found.action_units, found.intensities)]
    assert [(each.name, each.type) for each in found.rows.schema] == [
        *zip(PLACE.names, PLACE.types, strict=True),
        *values,
    ]
    assert len(set(cells(found, "key source"))) == len(found.rows)
    assert {
        pair for pair in cells(found, "expression_id expression") if pair != (None, None)
    } <= found.expressions.items()
    assert found.notes == []


def test_aff_wild2_merges_its_tasks_and_tells_two_people_apart(load):
    found = load("aff_wild2", root="videos")
    rows = cells(found, "key frame valence expression split_va split_expression split_au subject")
    assert sorted(each for each in rows if each[-1] == "video1") == [
        ("video1_2/00001.jpg", 0, 0.25, "happiness", "train", "val", None, "video1"),
        ("video1_2/00002.jpg", 1, None, "other", "train", "val", None, "video1"),
        ("video1_2/00003.jpg", 2, 0.5, None, "train", "val", None, "video1"),
        ("video1_2/00004.jpg", 3, 1.0, "neutral", "train", "val", None, "video1"),
        ("video1_2/00005.jpg", 4, None, "anger", None, "val", None, "video1"),
    ]
    assert {
        ("pair/00001.jpg", "batch2/pair.AVI", "left", "pair", 1, 0, 1),
        ("pair/00002.jpg", "batch2/pair.AVI", "left", "pair", None, None, None),
        ("pair_right/00001.jpg", "batch2/pair.AVI", "right", "pair", 0, 1, 1),
    } <= set(cells(found, "key source person subject au1 au2 au12"))
    assert found.lines == {"batch1/video1_2.mp4": (4, 5), "batch2/pair.AVI": (4, 4)}


def test_aff_wild2_on_crops_never_gives_one_person_the_others_folder(load):
    found = load("aff_wild2", {"crops/pair/00002.jpg": MEDIA}, root="crops", sequences=True, ready_made=True)
    assert {("pair/00002.jpg", "pair", 2, None), ("pair_right/00002.jpg", None, 1, "right")} <= set(
        cells(found, "key source frame person")
    )


def test_a_bare_name_pair_shares_a_folder_of_whole_frames(load):
    found = load("aff_wild2", {"frames/pair/00002.jpg": MEDIA}, root="frames", sequences=True)
    assert {("pair/00002.jpg", "pair", "left"), ("pair_right/00002.jpg", "pair", "right")} <= set(
        cells(found, "key source person")
    )


def test_a_known_bare_name_has_its_side_even_when_its_partner_is_not_given(tmp_path):
    write(tmp_path, {"video2.mp4": MEDIA, "video2.txt": "valence,arousal\n0,0\n"})
    assert cells(read(tmp_path / "video2.txt", tmp_path, "aff_wild2"), "person split_va") == [("right", None)]
    write(tmp_path, {"video2_right.txt": "valence,arousal\n0,0\n"})  # the files outrank what is known
    assert sorted(cells(read(tmp_path, tmp_path, "aff_wild2"), "key person")) == [
        ("video2/00001.jpg", "left"),
        ("video2_right/00001.jpg", "right"),
    ]


def test_the_2020_edition_has_other_action_units(tmp_path):
    files = {"AU_Set/Training_Set/a.txt": "AU1,AU2,AU4,AU6,AU12,AU15,AU20,AU25\n0,0,0,0,1,0,1,0\n"}
    write(tmp_path, files | {"AU_Set/Validation_Set/b.txt": "0,0,0,0,0,0,1,1\n"})
    found = read(tmp_path, tmp_path, "aff_wild2")
    assert found.action_units == (1, 2, 4, 6, 12, 15, 20, 25)
    assert cells(found, "source au12 au20 split_au") == [(None, 1, 1, "train"), (None, 0, 1, "val")]


def test_frames_extracted_from_zero_must_be_declared(load):
    frames = {f"frames/105/{number}.png": MEDIA for number in range(4)}
    with pytest.raises(UsageError, match=r"105 has a picture numbered 0.*labels\.first_frame=0"):
        load("aff_wild", frames, root="frames", sequences=True)
    assert cells(load("aff_wild", root="frames", sequences=True, first_frame=0), "frame")[0] == (0,)


@pytest.mark.parametrize("root", ["", "cropped_aligned", "cropped_aligned/901"])
def test_s_aff_wild2_from_any_root(load, root):
    rows = cells(load("s_aff_wild2", root=root), "key source frame person valence expression au12 split_au")
    source = "cropped_aligned/901" if not root else "901"
    assert rows[:2] == [
        ("901/00004.jpg", source, 4, None, 0.25, "happiness", 1, "train"),
        ("901/00009.jpg", source, 9, None, None, None, 1, "train"),
    ]
    assert rows[2][4:] == (-0.25, "other", None, "val")


def test_repeats_count_once_and_disputes_are_reported(load):
    agreeing, disputed = row(13, "901/00009.jpg,0.5,0.5,-1", 1), row(13, "901/4.jpg,0.25,-0.5,5", 0, c7=1)
    lists = DOWNLOADS["s_aff_wild2"]["training_set_annotations.txt"] + agreeing + disputed
    found = load(
        "s_aff_wild2", {"training_set_annotations.txt": lists, "test.txt": "video5_left/00120.jpg,\n"}
    )
    assert sorted(cells(found, "key person valence expression split_va")) == [
        ("901/00004.jpg", None, 0.25, None, "train"),
        ("901/00009.jpg", None, 0.5, None, "train"),
        ("video5_left/00120.jpg", None, -0.25, "other", "test"),
    ]
    same, value, split = found.notes
    assert re.search(r"agree.*: 1, such as 901/00009.jpg", same)
    assert re.search(
        r"disagree.*: 1, such as 901/00004.jpg \(training\S+ line 2, training\S+ line 5\)", value
    )
    assert re.search(r"two splits.*video5_left/00120.jpg", split)


def test_a_video_named_like_a_split_is_no_list(load):
    assert len(load("s_aff_wild2", {"VA_Set/Train_Set/test_1.txt": "valence,arousal\n0,0\n"}).rows) == 3


def test_a_stray_picture_does_not_hide_a_folder_of_crops(load):
    found = load("s_aff_wild2", {"cropped_aligned/901/00004 copy.jpg": MEDIA}, root="cropped_aligned")
    assert cells(found, "source")[0] == ("901/#",)


def test_c_expr_db(load):
    found = load("c_expr_db")
    assert cells(found, "key source frame expression split_expression split_va")[4] == (
        ("07/00005.jpg", "videos/07.mp4", 4, None, "test", None)
    )
    assert found.lines == {"videos/07.mp4": (5, 5)}
    found = load("c_expr_db", {"frames.txt": f"{COMPOUND}\n07/00002.jpg,6\n"})
    assert (cells(found, "frame expression"), found.lines) == ([(1, "sadly_angry")], {})


def test_aff_wild(load):
    assert cells(load("aff_wild"), "source frame valence arousal split_va subject")[:2] == [
        ("videos/train/105.avi", 0, 0.083, 0.25, "train", "105"),
        ("videos/train/105.avi", 1, -0.412, 0.5, "train", "105"),
    ]
    assert cells(load("aff_wild", frame_offset=-1), "frame") == [(-1,), (0,), (1,), (2,)]


def test_affectnet_lists(load):
    found = load("affectnet", root="Manually_Annotated_Images")
    assert cells(found, "source frame expression valence split_va split_au box landmarks") == [
        ("12/aa.jpg", 0, "contempt", 0.71, "train", None, [25, 20, 95, 100], FIVE),
        (None, 0, None, 0.5, "train", None, None, None),
        ("87/cc.JPG", 0, None, None, "val", None, [25, 20, 95, 100], FIVE),
    ]


def test_affectnet_arrays(load):
    assert cells(load("affectnet_npy"), "source expression valence arousal split_expression landmarks") == [
        ("train_set/images/17.jpg", "happiness", 0.64, -0.2, "train", FIVE),
        ("val_set/images/17.jpg", "anger", -0.5, 0.75, "val", None),
    ]


def test_afew_keeps_one_name_in_two_splits_apart(load):
    assert cells(load("afew"), "source frame expression split_expression") == [
        ("Test/000000001.avi", None, None, "test"),
        ("Train/Happy/000112340.avi", None, "happiness", "train"),
        ("Val/Angry/010203040.avi", None, "anger", "val"),
        ("Val/Happy/000112340.avi", None, "happiness", "val"),
    ]
    found = load("afew", {"afew_eval.txt": "Happy/000112340 Happy\n"}, path="afew_eval.txt")
    assert cells(found, "source split_expression") == [("Val/Happy/000112340.avi", "val")]


def test_raf_db_gives_boxes_for_originals_only(load):
    columns = "source expression expression_id split_expression box landmarks"
    assert cells(load("raf_db"), columns) == [
        (
            "train_90001.jpg",
            "happiness",
            4,
            "train",
            [25.5, 20, 95, 100],
            [45.5, 50, 75, 50, 60, 65, 48, 82, 72, 82],
        ),
        ("test_9002.jpg", "neutral", 7, "test", None, None),
    ]
    aligned = cells(load("raf_db", root="basic/Image/aligned"), columns)
    assert aligned[0] == ("train_90001_aligned.jpg", "happiness", 4, "train", None, None)


@pytest.mark.parametrize("path", ["compound", "list.txt"])
def test_raf_db_compound_is_known_by_its_folder_or_its_names(load, path):
    found = load("raf_db", {"list.txt": "train_9001.jpg 11\ntest_903.jpg 4\n"}, path=path)
    assert cells(found, "expression") == [("disgustedly_surprised",), ("sadly_angry",)]


def test_emotionet(load):
    found = load("emotionet", root="images")
    assert found.action_units == (1, 12, 43)
    assert sorted(cells(found, "key source au1 au12 au43 expression")) == [
        ("N_0000000099_00001.jpg", "a/N_0000000099_00001.jpg", 0, 1, None, "happiness"),
        ("N_0000000099_00002.jpg", None, 1, None, None, None),
        ("N_0000000099_00003.jpg", "a/N_0000000099_00003.jpg", 0, None, 1, None),
    ]


def test_emotionet_says_that_a_workbook_was_left(load):
    found = load("emotionet", {"lists/emotions.xlsx": "PK"}, path="lists/dataFile_1001.txt")
    assert "emotions.xlsx was not read" in found.notes[0]


def test_disfa_labels_both_cameras(load):
    found = load("disfa")
    once = [(0, "SN001", 0, 0, 1), (1, "SN001", 1, 0, 0), (2, "SN001", 2, 1, 0), (3, "SN001", 5, 1, 0)]
    assert cells(found, "frame subject au12_intensity au12 au2") == once * 2
    assert list(found.lines.values()) == [(4, 4)] * 2
    from_zero = {"ActionUnit_Labels/SN001/SN001_au12.txt": "0,0\n1,1\n2,2\n3,5\n"}
    assert cells(load("disfa", from_zero, active_from=1), "frame au12")[:2] == [(0, 0), (1, 1)]


def test_bp4d(load):
    found = load("bp4d", root="images")
    assert found.action_units == (1, 2, 4, 6, 7, 10, 12, 14, 15, 17, 23, 24, 30)
    assert cells(found, "source frame subject au1 au6 au30 au6_intensity") == [
        ("F001/T1", 1, "F001", 0, 1, 0, 4),
        ("F001/T1", 2, "F001", 0, None, 1, None),
        ("F001/T1", 3, "F001", None, None, None, None),
    ]
    assert cells(load("bp4d", frame_offset=-1), "frame") == [(0,), (1,), (2,)]


def test_bp4d_plus_does_not_take_frames_for_au1(load):
    assert cells(load("bp4d_plus"), "frame au1 au4 au5") == [(310, 0, 1, None), (311, 1, 0, None)]


@pytest.mark.parametrize(
    ("name", "file", "content", "message"),
    [
        (
            "aff_wild2",
            VA,
            "valence,arousal\n0,0\n0.5,1.5\n",
            r"video1_2.txt, line 3: arousal is '1.5'.*-1 to 1",
        ),
        ("aff_wild2", VA, "valence,arousal\n0,0\n\n0,0\n", "line 3: it holds no label"),
        ("aff_wild2", VA, "valence,arousal\n0,5,0,25\n", "line 2: it has 4 cells.*Decimal commas"),
        ("aff_wild2", VA, "O.5,0.1\n0,0\n", "line 1: valence is 'O.5', which is not a number"),
        ("aff_wild2", VA, "", "is empty"),
        ("aff_wild2", "AU_Set/Spare/a.txt", "", "Spare is not named after a split"),
        ("affectnet_npy", "z/val_set/annotations/17_exp.npy", "", "label the same photos"),
        ("aff_wild2", EXPR, f"{EXPRESSIONS}\n8\n", "line 2: expression is '8'"),
        ("aff_wild2", EXPR, "Anger,Neutral\n1\n", "line 1: the header should be"),
        ("aff_wild2", AU, f"{AUS}\n0,1,0\n", "line 2: it has 3 cells, but should have 12"),
        (
            "aff_wild2",
            "annotations/VA_Set/Train_Set/video1_2.txt",
            "0,0\n",
            "VA_Est.* and .*VA_Set.*one edition",
        ),
        ("aff_wild2", "videos/batch2/video1_2.avi", MEDIA, "batch1/video1_2.mp4 or .*batch2/video1_2.avi"),
        ("s_aff_wild2", "cropped/901/00004.jpg", MEDIA, "cropped/901 or .*cropped_aligned/901"),
        (
            "s_aff_wild2",
            "val.csv",
            "image,arousal,valence,expression,aus\n" + row(16, "a/1.jpg", 0),
            "columns should be",
        ),
        ("c_expr_db", "frames.txt", f"image_location,{EXPRESSIONS}\n07/00001.jpg,1\n", "header should be"),
        ("aff_wild", "annotations/train/valence/105.txt", "oops\n0.5\n", "line 1: valence is 'oops'"),
        ("affectnet", "val.csv", f"{AFFECTNET}\na.jpg,1,1,1,1,1;2,0,0,0\n", "line 2.*136 numbers"),
        ("affectnet_npy", "val_set/annotations/17_val.npy", np.array(3.0), "17_val.npy holds 3"),
        ("affectnet_npy", "val_set/annotations/17_val.npy", np.array(print), "17_val.npy should be.*object"),
        ("affectnet_npy", "val_set/annotations/17_val.npy", "", "17_val.npy should be"),
        ("affectnet_npy", "val_set/annotations/18_exp.npy", np.array(1), "18_val.npy cannot be read"),
        ("afew", "Val/Hapy/000000002.avi", MEDIA, "Hapy is not named after an expression"),
        ("raf_db", RAF, "train_90001.jpg 0\n", "line 1: label is '0'.*from 1 to 7"),
        ("raf_db", "basic/Image/original/train_90001_aligned.jpg", MEDIA, "90001.jpg or .*90001_aligned.jpg"),
        ("disfa", "SN002_au1.txt", "1,0\n2,6\n", "line 2: intensity is '6'"),
        ("bp4d", "F002_T1.csv", "5,0,1\n", "line 1: expected a header"),
    ],
)
def test_faults_are_named(load, name, file, content, message):
    with pytest.raises(UsageError, match=message):
        load(name, {file: content})


@pytest.mark.parametrize("name", ["s_aff_wild2", "bp4d", "affectnet_npy", "raf_db", "emotionet"])
def test_the_wrong_kind_of_source_says_what_to_set(load, name):
    with pytest.raises(UsageError, match=f"decode.sequences={str(name in SEQUENCES).lower()}"):
        load(name, sequences=name not in SEQUENCES)


def test_a_fault_in_the_right_format_suggests_no_other(load):
    with pytest.raises(UsageError, match=r"-5 for unknown\.$"):
        load("aff_wild2", {VA: "valence,arousal\n2,0\n"})


@pytest.mark.parametrize("name", DOWNLOADS)
def test_every_other_format_refuses_a_download_and_names_the_right_one(tmp_path, name):
    files = {file: content for file, content in DOWNLOADS[name].items() if "MTL" not in file}
    write(tmp_path / "download", files)
    (tmp_path / "none").mkdir()
    right = name.removesuffix("_npy").removesuffix("_plus")
    for other in READERS:
        if READERS[other] is not READERS[right]:
            with pytest.raises(UsageError, match=rf"labels\.format={right}\."):
                read(tmp_path / "download", tmp_path / "none", other)
            for file in (file for file, content in files.items() if content is not MEDIA):
                with pytest.raises(UsageError):
                    read(tmp_path / "download" / file, tmp_path / "none", other)
