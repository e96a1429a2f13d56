import csv
import json
import tempfile
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from faceshard.errors import UsageError
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.labels.tags.read import read_tags
from faceshard.pipeline.labels.tags.suggest import suggestions
from faceshard.schemas.sections.tags import TagRecipe
from faceshard.vocabulary import TAG_TASKS
from faceshard.workers.decode.source import Source

SOURCES = {name: Source(name, f"/videos/{name}", "video", 1, "") for name in ("a.mp4", "b.mp4", "sub/c.mkv")}
EXPECTED = {
    "a.mp4": {"scenes": ["living room"], "objects": ["ball", "dog"], "actions": None},
    "sub/c.mkv": {"scenes": None, "objects": [], "actions": ["running"]},
}


def read(folder, text, name="tags.csv", rules=None, **recipe):
    (folder / name).write_text(text, encoding="utf-8")
    if rules:
        (folder / "map.csv").write_text(rules)
        recipe["map"] = str(folder / "map.csv")
    return read_tags(folder / name, TagRecipe(**recipe), Matcher(SOURCES))


def objects(tags):
    return {name[0]: tasks["objects"] for name, tasks in tags.by_source.items()}


@pytest.mark.parametrize(
    "text",
    [
        "source,scenes,objects,actions\na.mp4,living room,dog;ball,\nb.mp4,,,\nsub/c.mkv,,[],running\n",
        '\ufeffTags!\n\nVideo;Action;Object;Scene\r\nA;N/A;"Dog; BALL;";Living\xa0 Room\r\nc;Running;[];\r\n',
        "file\tscenes\tobjects\tactions\na.mp4\tliving room\tdog, ball\nsub\\c.mkv\t\t[]\trunning\n",
        ",source,scenes,objects,actions\n0,a,['living room'],\"['dog', 'ball']\",\n1,c,,[],['running']\n",
        'source,scenes,objects,actions\na,[living room],[\'dog\' \'ball\'],\nc,,[],"[""running""]"\n',
        "source,scenes,objects,actions\na,living room,dog,\na,,ball|dog,\nc,,[],running\n",
        "id,task,tag\na,Scene,living room\na,objects,dog\nc,action,running\na,object,ball\nc,object,[]\n",
    ],
)
def test_tables_as_people_save_them(tmp_path, text):
    tags = read(tmp_path, text)
    assert (tags.by_source, tags.without_source, tags.notes) == (EXPECTED, [], [])
    assert tags.taxonomy == {
        "scenes": {"living room": 1},
        "objects": {"ball": 1, "dog": 1},
        "actions": {"running": 1},
    }


def test_json_lines(tmp_path):
    text = """{"source": "a.mp4", "Scene": "Living  Room", "objects": ["dog", "Ball", "DOG"], "actions": NaN}

    {"source": "b.mp4"}
    {"source": "sub/c.mkv", "scenes": null, "objects": [], "sceens": ["beach"]}
    {"source": "sub/c.mkv", "task": "actions", "tag": "running"}
    {"source": "gone.mp4", "scenes": ["beach"]}"""
    tags = read(tmp_path, text, "tags.JSONL")
    assert (tags.by_source, tags.without_source) == (EXPECTED, ["gone.mp4"])
    assert tags.notes == ["tags.JSONL: these columns were not read: sceens."]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("t.csv", "scenes,objects\nbeach,dog\n", "t.csv, line 1: nothing names the video"),
        ("t.csv", "source,tags\na,dog\n", "t.csv has no tags"),
        ("t.csv", "source,scenes\n", "t.csv has no tags"),
        ("t.jsonl", '{"source": "a", "start": 2, "scenes": []}', "line 1: start seems to say when"),
        ("t.csv", "source,scenes\na,beach\n,park\n", "line 3: source should name a video"),
        ("t.csv", "source,scenes\na,beach,park\n", "line 2: it has 3 cells"),
        ("t.csv", "source,scenes\na,['beach\n", "line 2: .* is not a list"),
        ("t.csv", "source,scenes\na," + "[" * 9000, "line 2: .* is not a list"),
        ("t.csv", "source,scenes\na," + "x" * 201, "line 2: .* more than 200 characters"),
        ("t.csv", "source,task,tag\na,moods,glum\n", "line 2: the task is 'moods'"),
        ("t.jsonl", '{"source": "a"}\n{"source": "b",\n', "t.jsonl, line 2: Expecting"),
        ("t.json", '[{"source": "a"}]', "line 1: it is no object. Each line"),
        ("t.jsonl", "[" * 200_000, "line 1: it is too long or too deeply nested"),
        ("t.jsonl", " " * 2**20 + "{}", "line 1: it has more than"),
        ("t.jsonl", '{"source": "a", "scenes": [["x"]]}', "line 1: a tag must be text"),
        ("t.jsonl", '{"source": "a", "scenes": ["\\ud800"]}', "line 1: .* not text"),
    ],
    ids=lambda value: value[:24],
)
def test_a_wrong_file_is_named_with_its_line_and_cause(tmp_path, name, text, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, text, name)


PETS = "source,objects,actions\na,puppy;hound;blur,hound\nb,dog and cat,\nc,Blur,\n"


def test_the_map_merges_splits_deletes_and_follows_its_own_rules(tmp_path):
    rules = "From,To,Task\nPuppy,hound; puppy,\nhound,dog,object\ndog and cat,dog;cat,\nblur;haze,,\n"
    tags = read(tmp_path, PETS, rules=rules)
    assert objects(tags) == {"a": ["dog", "puppy"], "b": ["cat", "dog"], "s": []}
    assert tags.taxonomy == {
        "scenes": {},
        "objects": {"dog": 2, "cat": 1, "puppy": 1},
        "actions": {"hound": 1},
    }
    assert tags.notes == ["tags.map has rules for tags that no video has: haze."]


@pytest.mark.parametrize(
    ("rules", "message"),
    [
        ("from,to\na,b\nb,a\n", "map.csv: its rules go in a circle: . -> . -> ."),
        ("from,to\na,b\nA,c\n", "map.csv, line 3: 'a' has another rule above"),
        ("from,to\n,b\n", "line 2: from is ''"),
        ("from,into\na,b\n", "no column named to"),
        ("from,to,task\na,b,c\n", "line 2: the task is 'c'"),
    ],
)
def test_a_wrong_map(tmp_path, rules, message):
    with pytest.raises(UsageError, match=message):
        read(tmp_path, PETS, rules=rules)


def test_minimum_counts_are_of_the_videos_in_the_dataset(tmp_path):
    text = "source,objects\na,dog;cat;cup\nb,dgo;cat;cup\nc,dog;cat;hat;hat\ngone,hat\n"
    tags = read(tmp_path, text, rules="from,to\ndgo,dog\n", min_raw_count=2, min_count=3)
    assert tags.taxonomy["objects"] == {"cat": 3, "dog": 3}
    assert tags.notes == [
        "objects: tags.min_raw_count (2) dropped 1 of 4 tags: hat (1).",
        "objects: tags.min_count (3) dropped 1 of 4 tags: cup (2).",
    ]
    fewer = tags.among({"a.mp4", "b.mp4"})
    assert objects(fewer) == {"a": [], "b": [], "s": []}
    assert "objects: no label is left" in fewer.notes[-1]


def test_likely_slips_are_suggested_and_not_applied(tmp_path):
    tags = read(tmp_path, "source,scenes\na,kitchen\nb,kitchen\nc,kitchn\n")
    assert tags.taxonomy["scenes"] == {"kitchen": 2, "kitchn": 1}
    assert tags.notes == [
        "scenes: these may be the same, and tags.map can merge them: kitchn -> kitchen (typo)."
    ]


def test_suggestions():
    right = {"dog": 9, "knife": 2, "puppy": 5, "ice cream": 4, "guitar": 30, "woman": 3, "table": 1}
    right |= {"horse": 40, "house": 30, "cat": 50, "car": 1, "room 101": 9, "room 102": 1}
    wrong = {"dogs": "dog", "dgo": "dog", "knives": "knife", "puppies": "puppy", "women": "woman"}
    wrong |= dict.fromkeys(["ice_cream", "icecream"], "ice cream") | {"tables": "table"}
    wrong |= dict.fromkeys(["gitar", "guittar", "guiter", "giutar"], "guitar")
    found = suggestions(right | dict.fromkeys(wrong, 1) | {"tables": 20})
    assert {each.tag: each.meant for each in found} == wrong


TAG = st.text("abé '\",;[", min_size=1, max_size=4).map(lambda tag: " ".join(tag.split())).filter(bool)
TASKS = st.fixed_dictionaries(dict.fromkeys(TAG_TASKS, st.none() | st.sets(TAG, max_size=3).map(sorted)))


@settings(max_examples=40)
@given(st.dictionaries(st.sampled_from([*SOURCES]), TASKS, min_size=1), st.sampled_from([json.dumps, repr]))
def test_lists_come_back_as_they_were_written(videos, spelt):
    with tempfile.TemporaryDirectory() as folder:
        table, lines = Path(folder, "t.csv"), Path(folder, "t.jsonl")
        lines.write_text("".join(json.dumps({"source": name} | row) + "\n" for name, row in videos.items()))
        with table.open("w", encoding="utf-8") as file:
            rows = ([name, *(spelt(row[task]) for task in TAG_TASKS)] for name, row in videos.items())
            csv.writer(file).writerows([["source", *TAG_TASKS], *rows])
        for path in (table, lines):
            tags = read_tags(path, TagRecipe(), Matcher(SOURCES))
            assert tags.by_source == {name: row for name, row in videos.items() if row != dict.fromkeys(row)}
            assert tags.taxonomy["scenes"] == Counter(
                t for row in videos.values() for t in row["scenes"] or ()
            )
