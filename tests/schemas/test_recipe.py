import re

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from faceshard.errors import UsageError
from faceshard.schemas.load import built_in_recipes, load_recipe
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.sections.join import SplitRecipe
from tests.helpers import cli


@pytest.mark.parametrize(
    "content",
    [
        b"faces:\n  size: 96\n  format: png\n",
        b"\xef\xbb\xbf# mine\r\n\r\nfaces:\r\n  size: 96\r\n  format: png\r\n",
        "faces: {size: 96, format: png}".encode("utf-16"),
        b"Faces:\n  SIZE: '96'\n  Format: PNG\ndetector:\n",
        b"---\nfaces.size: 96.0\nfaces.format: png\n",
        b"faces.size: 096\nfaces.format: png\n",
        b'{"faces": {"size": 96, "format": "png"}}',
    ],
)
def test_a_recipe_as_people_type_it(tmp_path, content):
    (tmp_path / "r.yaml").write_bytes(content)
    assert load_recipe(str(tmp_path / "r.yaml")) == Recipe(faces={"size": 96, "format": "png"})


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("faces:\n  sise: 96", "unknown key 'faces.sise'. Did you mean 'faces.size'?"),
        ("size: 96", "Did you mean 'faces.size'?"),
        ("faces: 96", "faces is a section"),
        ("faces.size: big", "faces.size should be a valid integer"),
        ("faces.size: 4", "faces.size should be greater than or equal to 16"),
        ("faces.quality: yes", "faces.quality should be a number"),
        ("faces.format: gif", "should be 'jpeg' or 'png'"),
        ("faces.template: [[1, 1], [1, 1], [1, 1], [1, 1], [1, 1]]", "five different points"),
        ("faces:\n  size: 96\n  size: 112", "line 3: size is set twice"),
        ("faces.size: 96\nfaces: {size: 112}", "faces.size is set twice"),
        ("faces:\n\tsize: 96", "line 2"),
        ("", "is empty"),
        ("- a list", "a recipe is a YAML mapping"),
        pytest.param("a: " + "[" * 50_000, "nested too deeply", id="deep"),
        pytest.param("#" * 1_000_001, "past the limit", id="large"),
    ],
)
def test_a_wrong_recipe_names_the_file_and_the_cause(tmp_path, content, message):
    (tmp_path / "r.yaml").write_text(content)
    with pytest.raises(UsageError, match=rf"r\.yaml.*{re.escape(message)}"):
        load_recipe(str(tmp_path / "r.yaml"))


def test_a_leading_zero_is_not_octal():
    assert load_recipe("faces", ["faces.size=0112"]).faces.size == 112


def test_settings_win_over_the_file(tmp_path):
    (tmp_path / "r.yaml").write_text("faces: {size: 96, quality: 80}")
    faces = load_recipe(str(tmp_path / "r.yaml"), ["faces.size=224"]).faces
    assert (faces.size, faces.quality) == (224, 80)


def test_a_stored_recipe_can_be_used_again(tmp_path):
    recipe = load_recipe("faces", ["faces.size=96", "splits.train=1"])
    (tmp_path / "r.yaml").write_text(yaml.safe_dump(recipe.stored()))
    assert load_recipe(str(tmp_path / "r.yaml")) == recipe


@pytest.mark.parametrize("name", built_in_recipes())
def test_a_printed_recipe_reads_back_the_same(name, tmp_path):
    assert name in cli("recipes").out
    (tmp_path / "mine.yaml").write_text(cli("recipes", name).out)
    assert load_recipe(str(tmp_path / "mine.yaml")) == load_recipe(name)


def test_a_model_set_by_name_replaces_the_recipes_family():
    assert load_recipe("facebehaviornet", ["detector.model=buffalo_l"]).detector.family == "scrfd"


def test_settings_that_do_not_fit_together_are_refused():
    with pytest.raises(UsageError, match=r"does not fit together: audio\.mode is clips"):
        load_recipe("faces", ["audio.mode=clips"])


@given(st.integers())
def test_splits_come_in_their_shares(seed):
    drawn = [SplitRecipe(train=70, val=10, test=20, seed=seed).of(f"{n:064x}") for n in range(1000)]
    assert [drawn.count(name) for name in ("train", "val", "test")] == pytest.approx([700, 100, 200], abs=60)


_LISTS = ", ".join(f"&l{n} [{', '.join([f'*l{n - 1}' if n else '1'] * 9)}]" for n in range(12))
_MERGES = ", ".join(f"&m{n} {{<<: [{', '.join([f'*m{n - 1}' if n else '{a: 1}'] * 9)}]}}" for n in range(12))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (f"detector.model: [{_LISTS}]", "past the limit"),
        (f"sources: [{_MERGES}]", "past the limit"),
        ("sources: &a [*a]", "past the limit"),
        (f"sources: [&a {'x' * 50_000}{', *a' * 100}]", "past the limit"),
        (f"? {'faces.size' * 10_000}\n: 1", "unknown key"),
        (f"? {'x' * 5000}\n: 1\n? {'x' * 5000}\n: 2", "set twice"),
        (f"out: *{'x' * 5000}", "undefined alias"),
    ],
    ids=range(7),
)
def test_a_huge_recipe_gets_a_short_refusal(tmp_path, text, cause):
    (tmp_path / "r.yaml").write_text(text)
    result = cli("recipes", tmp_path / "r.yaml")
    assert (result.status, cause in result.err, len(result.err) < 500) == (2, True, True), result.err[:500]


def test_an_ordinary_alias_is_read(tmp_path):
    (tmp_path / "r.yaml").write_text("faces.quality: &q 80\nclips.quality: *q")
    assert load_recipe(str(tmp_path / "r.yaml")).clips.quality == 80
