import functools
import http.server
import shutil
import threading

import pytest

from faceshard.workers.storage.cache import cache_folder
from tests import assets


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A folder that is served on loopback as FACESHARD_HUB. It starts with the default detector."""
    (folder := tmp_path / "hub").mkdir()
    shutil.copy(assets.WEIGHTS, folder)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=folder)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        monkeypatch.setenv("FACESHARD_HUB", f"http://127.0.0.1:{server.server_port}")
        yield folder
        server.shutdown()


@pytest.fixture
def cached_portrait():
    """Put the demo's photograph in the test's cache, where the benchmarks look for it."""
    shutil.copy(assets.PORTRAIT, cache_folder())
