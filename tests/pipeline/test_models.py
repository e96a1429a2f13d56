"""insightface's packs, SSH and `faceshard models`, with downloads from a server on loopback."""

import bz2
import hashlib
import io
import json
import shlex
import shutil
import zipfile
from dataclasses import replace

import pytest
from PIL import Image

import faceshard
from benchmarks import detectors, fast_path
from benchmarks.references import as_in_packs, without_landmarks
from faceshard.errors import UsageError
from faceshard.pipeline.models import Weights, WeightsUnavailableError, archive
from faceshard.pipeline.models.catalogue import MODELS, Published
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.schemas.load import load_recipe
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.sections.detector import DEFAULT_MODEL, FAMILY_OF, DetectorRecipe
from faceshard.workers.storage.cache import cache_folder
from tests import assets, families, media
from tests.checkpoints import tiny_ssh
from tests.helpers import ROOT, build, cli, code_blocks, rows
from tests.writes import names_written


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def put(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(data)
    return path


def zipped(path, members):
    path.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(path, "w") as opened:
        for name, data in members.items():
            opened.writestr(name, data)
    return path


def listed(*options):
    return {row["name"]: row["path"] for row in json.loads(cli("models", "--json", *options).out)}


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    return tmp_path / "home"


@pytest.fixture
def pack(monkeypatch):
    """Stands in for the detector that buffalo_l and antelopev2 share."""
    data = as_in_packs(families.scrfd())
    for name in ("buffalo_l", "antelopev2"):
        monkeypatch.setitem(MODELS, name, replace(MODELS[name], sha256=sha256(data)))
    return data


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ([], ("retinaface", DEFAULT_MODEL, "sparse", 24)),
        (["model=Buffalo_SC"], ("scrfd", "Buffalo_SC", "every_frame", None)),
        (["family=SCRFD", "search=sparse"], ("scrfd", "buffalo_l", "sparse", None)),
        (["model=ssh", "min_face=24"], ("ssh", "ssh", "every_frame", 24)),
        (["model=my.onnx", "min_face=null"], ("retinaface", "my.onnx", "sparse", None)),
    ],
)
def test_a_family_and_a_name_imply_each_other(settings, expected):
    recipe = load_recipe("faces", [f"detector.{each}" for each in settings])
    chosen = recipe.detector
    assert (chosen.family, chosen.model, chosen.search, chosen.min_face) == expected
    assert Recipe.model_validate(recipe.stored()).stored() == recipe.stored()


def test_a_name_of_another_family_is_an_error(tmp_path, out):
    photo = media.face_photo(tmp_path / "a.jpg")
    result = build(photo, out, "--set", "detector.family=ssh", "--set", "detector.model=buffalo_l", expect=2)
    assert "Set detector.family=scrfd" in result.err


def test_a_pack_is_downloaded_and_only_its_detector_kept(hub, pack, tmp_path):
    members = {"../../evil.txt": "", "antelopev2/glintr100.onnx": "", "antelopev2/scrfd_10g_bnkps.onnx": pack}
    zipped(hub / "antelopev2.zip", members)
    weights = Weights(DetectorRecipe(model="antelopev2"), None)
    assert (weights.sha256, listed()["antelopev2"]) == (sha256(pack), None)
    with names_written() as written:
        assert (weights.load().onnx, weights.load().family) == (pack, "scrfd")
    parts = {f".{sha256(pack)[:16]}.{name}.part" for name in ("antelopev2.zip", "download")}
    assert written == {"scrfd_10g_bnkps.onnx", *parts}
    assert [path.name for path in cache_folder().iterdir()] == ["scrfd_10g_bnkps.onnx"]
    assert listed()["buffalo_l"] == str(cache_folder() / "scrfd_10g_bnkps.onnx")


@pytest.mark.parametrize("fault", ["other", "absent", "html", "huge"])
def test_a_wrong_archive_leaves_nothing(hub, pack, monkeypatch, fault):
    name = "readme.txt" if fault == "absent" else "det_10g.onnx"
    path = zipped(hub / "buffalo_l.zip", {name: pack + b"x" * (fault == "other")})
    if fault == "html":
        path.write_text("<html>Sign in</html>")
    monkeypatch.setattr(archive, "MAX_MODEL_BYTES", 1000 if fault == "huge" else 10**9)
    with pytest.raises(WeightsUnavailableError, match=r"buffalo_l\.zip: the file there has another SHA-256"):
        Weights(DetectorRecipe(model="buffalo_l"), None).load()
    assert not list(cache_folder().iterdir())


@pytest.mark.parametrize(
    "place", ["buffalo_l/det_10g.onnx", "antelopev2/antelopev2/scrfd_10g_bnkps.onnx", "buffalo_l.zip"]
)
def test_packs_are_reused_from_insightfaces_folder(home, pack, tmp_path, place):
    path = home / ".insightface/models" / place
    zipped(path, {"det_10g.onnx": pack}) if path.suffix == ".zip" else put(path, pack)
    for folder in (None, assets.MODELS):
        assert Weights(DetectorRecipe(model="buffalo_l"), folder).load().onnx == pack
    assert listed()["buffalo_l"] == str(path)
    assert cli("models", "download", "buffalo_l", "--models", tmp_path / "offline").status == 0
    assert (tmp_path / "offline/det_10g.onnx").read_bytes() == pack


def test_a_changed_file_is_neither_used_nor_overwritten(hub, pack, tmp_path):
    zipped(hub / "buffalo_l.zip", {"det_10g.onnx": pack})
    mine = put(tmp_path / "models/det_10g.onnx", b"fine-tuned")
    with pytest.raises(WeightsUnavailableError, match="SHA-256 differs"):
        Weights(DetectorRecipe(model="buffalo_l"), mine.parent).load()
    assert cli("models", "download", "buffalo_l", "--models", mine.parent).status == 2
    assert mine.read_bytes() == b"fine-tuned"


def test_downloading_ahead_serves_an_offline_build(hub, pack, tmp_path, out):
    zipped(hub / "buffalo_l.zip", {"det_10g.onnx": pack})
    offline = tmp_path / "offline"
    assert cli("models", "download", "buffalo_l", "--models", offline).status == 0
    shutil.rmtree(hub)
    video = media.face_video(tmp_path / "a.mp4", frames=3)
    build(video, out, "--models", offline, "--set", "detector.model=buffalo_l")
    assert [(row["frame"], row["track"]) for row in rows(out)["faces"]] == [(0, 0), (1, 0), (2, 0)]


def test_the_list_has_every_model():
    lines = {line.split()[0]: line for line in cli("models", "--models", assets.MODELS).out.splitlines()}
    assert set(lines) == {"Model", *MODELS}
    assert {name: lines[name].split()[1] for name in FAMILY_OF} == FAMILY_OF
    assert lines[DEFAULT_MODEL].split(maxsplit=5)[2:] == ["1.7", "MB", "MIT", str(assets.WEIGHTS)]
    assert lines["buffalo_l"].split()[2:] == ["326", "MB", "non-commercial", "research", "no"]
    assert cli("models", "download", "bufalo_l").status == 2


@pytest.mark.parametrize("form", ["compressed", "in a pack"])
def test_one_entry_adds_a_model(hub, home, monkeypatch, form):
    if form == "compressed":
        data = put(hub / "new.bz2", bz2.compress(b"network")).read_bytes()
        entry = Published("new", "people", "new.bz2", sha256(data), 1, "MIT", (), converter="bz2:decompress")
    else:
        zipped(hub / "buffalo_l.zip", {"det_10g.onnx": "another", "new.onnx": "network"})
        entry = Published("new", "people", "new.onnx", sha256(b"network"), 1, "MIT", (), "buffalo_l.zip")
    monkeypatch.setitem(MODELS, "new", entry)
    assert listed()["new"] is None
    assert cli("models", "download", "new", "--models", home).status == 0
    assert listed("--models", home)["new"] == str(home / entry.file)
    assert load_onnx("new", home) == load_onnx("new", None) == b"network"


def test_ssh_is_downloaded_and_converted_with_its_landmark_model(hub, tmp_path, monkeypatch):
    assert "faceshard models convert ssh-model-final.zip" in cli("models", "download", "ssh").err
    tiny_ssh(tmp_path / "mx")
    path = zipped(
        hub / MODELS["ssh"].file, {each.name: each.read_bytes() for each in (tmp_path / "mx").iterdir()}
    )
    assert "another SHA-256" in cli("models", "download", "ssh").err
    monkeypatch.setitem(MODELS, "ssh", replace(MODELS["ssh"], sha256=sha256(path.read_bytes())))
    assert cli("models", "download", "ssh").status == 0
    assert {each.name for each in cache_folder().iterdir()} == {"ssh.onnx", assets.WEIGHTS.name}
    assert Weights(DetectorRecipe(family="ssh"), None).load().landmarker.onnx == assets.WEIGHTS.read_bytes()


def test_the_hash_covers_the_model_that_lends_landmarks(tmp_path, monkeypatch):
    files = [
        put(tmp_path / "a.onnx", families.ssh()),
        put(tmp_path / "b.onnx", without_landmarks(families.ssh())),
    ]

    def hashes():
        return [Weights(DetectorRecipe(family="ssh", model=str(file)), None).sha256 for file in files]

    before = hashes()
    monkeypatch.setitem(MODELS, DEFAULT_MODEL, replace(MODELS[DEFAULT_MODEL], sha256="0" * 64))
    assert before[0] == hashes()[0] == sha256(families.ssh())
    assert before[1] != hashes()[1]


def test_facebehaviornet_stops_without_ssh_and_names_the_way_to_retinaface(tmp_path, out):
    photo = media.face_photo(tmp_path / "a.jpg")
    error = build(photo, out, "--recipe", "facebehaviornet", expect=1).err
    assert "faceshard models download ssh" in error and not out.exists()
    build(photo, out, "--recipe", "facebehaviornet", "--set", error.split("--set ")[1].strip())
    assert faceshard.open(out).manifest.recipe["detector"]["model"] == DEFAULT_MODEL


def test_facebehaviornet_with_plain_ssh(tmp_path, out):
    folder = put(tmp_path / "models/ssh.onnx", without_landmarks(families.ssh())).parent
    shutil.copy(assets.WEIGHTS, folder)
    build(
        media.face_video(tmp_path / "a.mp4", frames=3), out, "--recipe", "facebehaviornet", "--models", folder
    )
    faces, recipe = rows(out)["faces"], faceshard.open(out).manifest.recipe
    assert (recipe["detector"]["family"], recipe["splits"]["protocol"]) == ("ssh", "facebehaviornet")
    assert [Image.open(io.BytesIO(face["aligned"]["bytes"])).size for face in faces] == [(96, 96)] * 3


def test_the_manuals_commands_run(hub, pack, tmp_path, monkeypatch, capsys):
    page = (ROOT / "docs/detectors.md").read_text()
    monkeypatch.chdir(tmp_path)
    tiny_ssh(tmp_path / "mx")
    path = zipped(
        hub / MODELS["ssh"].file, {each.name: each.read_bytes() for each in (tmp_path / "mx").iterdir()}
    )
    monkeypatch.setitem(MODELS, "ssh", replace(MODELS["ssh"], sha256=sha256(path.read_bytes())))
    shutil.copy(path, tmp_path)
    shutil.copy(assets.RECOGNISER, hub)
    zipped(hub / "buffalo_l.zip", {"det_10g.onnx": pack})
    media.face_video(tmp_path / "videos/a.mp4", frames=2)
    media.face_photo(tmp_path / "photos/a.jpg")
    (tmp_path / "photos/labels.json").write_text(code_blocks(page, "json")[0])
    monkeypatch.setattr(fast_path, "_MOVED_FRAMES", 2)

    for line in "".join(code_blocks(page, "sh")).splitlines():
        program, *words = shlex.split(line)
        if program == "faceshard":
            assert cli(*words, *["--workers", 0] * (words[0] == "build")).status == 0, line
        else:
            {"benchmarks.detectors": detectors, "benchmarks.fast_path": fast_path}[words[1]].main(words[2:])
    printed = capsys.readouterr().out
    assert f"| {DEFAULT_MODEL} | 100.0% (1) | 0 | 100.0% (1) | 100.0% (1) |" in printed
    assert "| ssh.onnx | 0.0% (0) | 0 | 0.0% (0) | 0.0% (0) | - |" in printed
    assert "| 0 of 2 | 0 of 2 | 0 |" in printed

    (tmp_path / "photos/labels.json").write_text('[{"image": "a.jpg", "faces": [{"box": [90, 30, 52, 70]}]}]')
    with pytest.raises(UsageError, match=r"labels\.json: 0\.faces\.0\.box: .* not a corner and a size"):
        detectors.main(["photos", DEFAULT_MODEL])
