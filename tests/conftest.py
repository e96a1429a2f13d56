import compileall
import os
import signal
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.detect.retinaface import RetinaFace
from faceshard.workers.inference.runtime import CPU, UNROUNDED_CPU
from tests import assets, media, seaweed

LONGEST = [
    f"test_{name}" for name in ("cluster", "slurm", "actors", "steps", "s3", "submit", "crashes", "install")
]
os.environ.update(SVT_LOG="0", ORT_DISABLE_TELEMETRY="1")
settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


def pytest_sessionstart():
    assets.fetch()
    # The tests start about a hundred processes. With PYTHONDONTWRITEBYTECODE, each would compile all of it.
    for package in ("faceshard", "pipeline", "schemas", "workers"):
        compileall.compile_dir(Path(__file__).parents[1] / package, quiet=1)


def pytest_collection_modifyitems(items):
    """Start with the longest files, so that no process is left with one at the end."""
    items.sort(key=lambda item: LONGEST.index(item.path.stem) if item.path.stem in LONGEST else len(LONGEST))


@pytest.fixture(scope="session", autouse=True)
def s3_server(request, tmp_path_factory):
    """A new SeaweedFS refuses writes for 15 s, so it starts with the session if any test will need it."""
    if seaweed.WEED and any("port" in item.fixturenames for item in request.session.items):
        with seaweed.server(tmp_path_factory.mktemp("seaweed")) as port:
            yield port
    else:
        yield None


@pytest.fixture(autouse=True)
def _isolated(monkeypatch, tmp_path_factory):
    """No test sees the user's settings or cache, or can reach the real hub."""
    for name in ("FACESHARD_MODELS", "FACESHARD_RECIPE", "RAY_ADDRESS"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("FACESHARD_CACHE", str(tmp_path_factory.mktemp("cache")))
    monkeypatch.setenv("FACESHARD_HUB", "file:///no-hub")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    handler = signal.getsignal(signal.SIGTERM)
    yield
    signal.signal(signal.SIGTERM, handler)


@pytest.fixture(scope="session")
def weights():
    return assets.WEIGHTS.read_bytes()


@pytest.fixture(scope="session")
def model(weights):
    return DetectorModel("RetinaFace", weights)


@pytest.fixture(scope="session")
def detector(model):
    return load_detector(model, CPU)


@pytest.fixture(scope="session")
def unrounded(model):
    return load_detector(model, UNROUNDED_CPU)


@pytest.fixture
def archive(tmp_path):
    """A folder of two small videos and two photos, each with one face."""
    folder = tmp_path / "archive"
    media.face_video(folder / "a.mp4")
    media.face_video(folder / "sub/b.mkv", shift=5)
    media.face_photo(folder / "c.jpg")
    media.face_photo(folder / "sub/d.png", shift=9)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "dataset"


@pytest.fixture
def detections(monkeypatch):
    """Grows whenever the detector is given a picture that is not its blank warm-up."""
    calls, real = [], RetinaFace.detect

    def detect(self, pictures, **options):
        calls.extend(picture.shape for picture in pictures if picture.any())
        return real(self, pictures, **options)

    monkeypatch.setattr(RetinaFace, "detect", detect)
    return calls
