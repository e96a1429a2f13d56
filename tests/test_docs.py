"""The manual against the product."""

import re

import faceshard
from faceshard.pipeline.labels.people import read_people
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.sources.listing import KINDS
from faceshard.schemas.load import load_recipe
from faceshard.schemas.reference import pages
from faceshard.workers.decode.source import Source
from tests import media
from tests.assets import MODELS
from tests.helpers import ROOT, cli, code_blocks

PAGES = {path.name: path.read_text() for path in (ROOT / "README.md", *ROOT.glob("docs/*.md"))}


def blocks(language, *pages):
    return code_blocks("".join(PAGES[name] for name in pages), language)


def test_the_readmes_commands_run(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACESHARD_MODELS", str(MODELS))
    archive.rename("videos")
    (folder := tmp_path / "annotations/VA_Estimation_Challenge/Train_Set").mkdir(parents=True)
    (folder / "a.txt").write_text("valence,arousal\n" + "0.5,0.5\n" * 8)
    for words in (line.split() for line in blocks("sh", "README.md")[1].splitlines()[1:]):
        assert cli(*words[1:], *["--workers", 0] * (words[1] == "build")).status == 0
    assert (tmp_path / "dataset-report.html").exists()
    assert (faceshard.open("soa").clips.count_rows(), faceshard.open("abaw").labels.count_rows()) == (2, 8)


def test_the_people_file_of_the_manual_reads(tmp_path):
    (tmp_path / "people.csv").write_text(*blocks("csv", "joining.md"))
    sources = {name: Source(name, f"/{name}", "video", 1, "") for name in ("concert.avi", "video5.mp4")}
    people, _ = read_people(tmp_path / "people.csv", Matcher(sources))
    matched = {(row.source, row.person): row.rule or row.faces for row in people if row.source}
    assert matched == {("concert.avi", None): ((0,), (4,), (9,)), ("video5.mp4", "right"): "largest"}


def test_python_examples_run(archive, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACESHARD_MODELS", str(MODELS))
    archive.rename("videos")
    names = {}
    for code in blocks("python", "README.md", "dataset.md"):
        exec(code, names)
    assert (len(names["faces"]), names["picture"].size) == (18, (112, 112))


def test_the_page_on_python_builds(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("FACESHARD_MODELS", str(MODELS))
    media.face_photo(tmp_path / "videos/a.jpg")
    (tmp_path / "videos/b.mp4").touch()
    exec(*(code.replace("96}", "96}, workers=0") for code in blocks("python", "python.md")), {})
    assert capsys.readouterr().out.endswith("1 faces\nb.mp4 failed the file is empty\n")


def test_recipe_examples_load(tmp_path):
    sizes = set()
    for text in blocks("yaml", "recipes.md", "operations.md"):
        (tmp_path / "r.yaml").write_text(text)
        sizes.add(load_recipe(str(tmp_path / "r.yaml")).faces.size)
    assert sizes == {96, 112}


def test_the_references_are_those_of_the_schemas():
    assert pages().items() <= PAGES.items(), "run `make docs`"


def test_every_link_leads_somewhere_and_every_page_is_linked():
    for page in (*ROOT.glob("*.md"), *ROOT.glob("docs/*.md")):
        for target, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
            path = page.parent / target if target else page
            assert path.exists(), (page.name, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", path.read_text().lower(), re.MULTILINE)
                anchors = [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]
                assert anchor in anchors, page.name
    assert [name for name in PAGES if name != "README.md" and f"docs/{name}" not in PAGES["README.md"]] == []


def test_every_command_is_documented():
    commands = re.findall(r"^  (\w+) ", cli("--help").out.partition("Commands:")[2], re.MULTILINE)
    assert len(commands) > 10
    assert [name for name in commands if f"`faceshard {name}" not in PAGES["commands.md"]] == []


def test_every_option_and_extension_is_documented():
    options = set(re.findall(r"--[a-z-]+", cli("build", "--help").out)) - {"--help"}
    assert [option for option in options if option not in PAGES["commands.md"]] == []
    assert [extension for extension in KINDS if f" {extension} " not in PAGES["sources.md"]] == []
