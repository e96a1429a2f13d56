"""Downloads, from a server on loopback."""

import functools
import http.server
import os
import shutil
import threading
from dataclasses import replace
from pathlib import Path

import pytest

from faceshard.pipeline.models import Weights, WeightsUnavailableError, transfer
from faceshard.pipeline.models.catalogue import MODELS, RESNET50
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.storage.cache import cache_folder
from tests import assets
from tests.helpers import cli

NAME, FILE = "retinaface_mv1_0.25", "retinaface_mv1_0.25.onnx"


@pytest.fixture
def server(tmp_path):
    for folder in ("good", "bad"):
        (tmp_path / folder).mkdir()
    shutil.copy(assets.WEIGHTS, tmp_path / "good")
    shutil.copy(assets.WEIGHTS, tmp_path / "good/retinaface_mnet025.onnx")
    (tmp_path / "bad" / FILE).write_text("<html>Sign in</html>")

    class Handler(http.server.SimpleHTTPRequestHandler):
        def do_GET(self):
            if self.path.startswith("/busy/") and not running.requests:
                self.send_error(503)
            elif self.path.startswith("/busy/"):
                self.send_response(302)
                self.send_header("Location", f"/good/{FILE}")
                self.end_headers()
            else:
                super().do_GET()

        def log_request(self, *_):
            running.requests.append(self.path)

    with http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=tmp_path)) as running:
        running.requests, running.url = [], f"http://127.0.0.1:{running.server_port}"
        threading.Thread(target=running.serve_forever, args=(0.01,), daemon=True).start()
        yield running
        running.shutdown()


def test_downloaded_once_then_cached(server, monkeypatch, weights):
    monkeypatch.setenv("FACESHARD_HUB", f"{server.url}/good")
    assert (
        Weights(DetectorRecipe(), None).load().onnx == Weights(DetectorRecipe(), None).load().onnx == weights
    )
    assert server.requests == [f"/good/{FILE}"]


@pytest.mark.parametrize("publisher", ["missing", "bad"])
def test_the_mirror_stands_in_for_the_publisher(server, monkeypatch, weights, publisher):
    monkeypatch.delenv("FACESHARD_HUB")
    public = (f"{server.url}/{publisher}/{FILE}", f"{server.url}/good/retinaface_mnet025.onnx")
    monkeypatch.setitem(MODELS, NAME, replace(MODELS[NAME], public=public))
    assert Weights(DetectorRecipe(), None).load().onnx == weights
    assert server.requests == [f"/{publisher}/{FILE}", "/good/retinaface_mnet025.onnx"]


def test_a_busy_server_is_asked_again_and_its_redirect_followed(server, monkeypatch, weights):
    monkeypatch.setenv("FACESHARD_HUB", f"{server.url}/busy")
    assert load_onnx(NAME, None) == weights
    assert server.requests == [f"/busy/{FILE}", f"/busy/{FILE}", f"/good/{FILE}"]


def test_a_server_that_cannot_be_reached_is_not_tried_again(monkeypatch):
    attempts = []

    def refuse(address, *_, **__):
        attempts.append(address)
        raise ConnectionRefusedError

    monkeypatch.setattr("urllib3.util.connection.create_connection", refuse)
    monkeypatch.setenv("FACESHARD_HUB", "http://127.0.0.1")
    with pytest.raises(WeightsUnavailableError, match="no connection"):
        load_onnx(NAME, None)
    assert len(attempts) == 1


@pytest.mark.parametrize(("folder", "cause"), [("good", "HTTP 404"), ("bad", "the file there has another")])
def test_resnet_comes_from_hf_endpoint_and_not_from_the_hub(server, tmp_path, monkeypatch, folder, cause):
    path = MODELS[RESNET50].public[0].removeprefix("https://huggingface.co")
    (junk := tmp_path / f"bad{path}").parent.mkdir(parents=True)
    junk.write_text("junk")
    monkeypatch.setenv("HF_ENDPOINT", f"{server.url}/{folder}/")
    with pytest.raises(WeightsUnavailableError, match=rf"(?s){cause}.*--set dedup.enabled=false"):
        load_onnx(RESNET50, None)
    assert server.requests == [f"/{folder}{path}"]


def test_a_damaged_cache_is_fetched_again(server, monkeypatch, weights):
    monkeypatch.setenv("FACESHARD_HUB", f"{server.url}/good")
    (cache_folder() / FILE).write_bytes(weights[:1000])
    assert Weights(DetectorRecipe(), None).load().onnx == weights


def test_a_person_watching_sees_a_progress_bar(server, monkeypatch, capsys):
    monkeypatch.setenv("FACESHARD_HUB", f"{server.url}/good")
    monkeypatch.setattr(transfer, "is_watched", lambda: True)
    Weights(DetectorRecipe(), None).load()
    assert "100%" in capsys.readouterr().err


def test_without_weights_the_error_says_where_to_get_and_put_them(server, monkeypatch, archive, out):
    monkeypatch.setenv("FACESHARD_HUB", server.url.replace("//", "//me:secret@") + "/bad")
    result = cli("build", archive, "--out", out)
    assert result.status == 1
    for words in (f"{server.url}/bad/{FILE}", "another SHA-256", os.environ["FACESHARD_CACHE"], "--models"):
        assert words in result.err
    assert "secret" not in result.err
    assert not out.exists()
    assert not list(Path(os.environ["FACESHARD_CACHE"]).iterdir())


def test_a_models_folder_is_checked_and_never_bypassed(server, monkeypatch, tmp_path):
    monkeypatch.setenv("FACESHARD_HUB", f"{server.url}/good")
    with pytest.raises(WeightsUnavailableError, match="SHA-256 differs"):
        Weights(DetectorRecipe(), tmp_path / "bad").load()
    with pytest.raises(WeightsUnavailableError, match=f"is missing. Download it from {server.url}"):
        Weights(DetectorRecipe(), tmp_path).load()
    assert server.requests == []
