"""The manual against the product."""

import re

from pipeline.listing import KINDS
from schemas.load import load_recipe
from tests.helpers import ROOT, build, cli

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(language):
    return re.findall(
        rf"```{language}\n(.*?)```",
        "".join(
            PAGES[name] for name in ("README.md", "dataset.md", "recipes.md", "operations.md", "cluster.md")
        ),
        re.DOTALL,
    )


def test_python_examples_run(archive, tmp_path, monkeypatch):
    build(archive, tmp_path / "dataset")
    monkeypatch.chdir(tmp_path)
    names = {}
    for code in blocks("python"):
        exec(code, names)
    assert (len(names["faces"]), names["picture"].size) == (18, (112, 112))


def test_recipe_examples_load(tmp_path):
    sizes = set()
    for text in blocks("yaml"):
        (tmp_path / "r.yaml").write_text(text)
        sizes.add(load_recipe(str(tmp_path / "r.yaml")).faces.size)
    assert sizes == {96, 112}


def test_every_option_and_extension_is_documented():
    options = set(re.findall(r"--[a-z-]+", cli("build", "--help").out)) - {"--help"}
    assert [option for option in options if option not in PAGES["commands.md"]] == []
    assert [extension for extension in KINDS if f" {extension} " not in PAGES["sources.md"]] == []
