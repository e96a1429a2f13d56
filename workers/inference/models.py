"""The networks that a job needs: as files, which the driver hands out, and as an actor runs them."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from faceshard.schemas.steps import FEATURE_PREFIX
from faceshard.workers.detect.detector import Detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.features.extractor import Extractor, FeatureModel
from faceshard.workers.features.mesh import Mesh
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.link import Link
from faceshard.workers.inference.runtime import Provider
from faceshard.workers.people.recogniser import Recogniser, RecogniserModel


@dataclass(frozen=True)
class Models:
    detector: Detector | None = None
    embedder: Embedder | None = None
    recogniser: Recogniser | None = None
    on_device: bool = False
    features: Mapping[str, Extractor] = field(default_factory=dict)
    mesh: Mesh | None = None
    link: Link | None = None

    def batched(self) -> dict[str, tuple[object, str]]:
        """Return the methods that a card can run for an actor, each as its object and its name."""
        methods: dict[str, tuple[object, str]] = {
            "detector": (self.detector, "anchors"),
            "landmarker": (self.detector and self.detector.landmarker, "anchors"),
            "embedder": (self.embedder, "run"),
            "recogniser": (self.recogniser, "embed"),
            "mesh": (self.mesh, "run"),
            **{FEATURE_PREFIX + name: (each, "run") for name, each in self.features.items()},
        }
        return {name: method for name, method in methods.items() if method[0]}


@dataclass(frozen=True)
class ModelFiles:
    detector: DetectorModel | None = None
    embedder: bytes | None = None
    recogniser: RecogniserModel | None = None
    features: Mapping[str, FeatureModel] = field(default_factory=dict)
    mesh: bytes | None = None

    def __bool__(self) -> bool:
        return bool(self.detector or self.embedder or self.recogniser or self.features or self.mesh)

    @property
    def has_code(self) -> bool:
        return any(each.code for each in self.features.values())

    @property
    def graphs(self) -> "ModelFiles":
        """The same models without the user's code, which chooses its own device."""
        return replace(self, features={name: each for name, each in self.features.items() if each.onnx})

    @property
    def loaded_bytes(self) -> int:
        """About how much memory the models take in an actor: as a file, as a graph and in a session."""
        models = self.detector, self.recogniser, *self.features.values()
        files = self.embedder, self.mesh, *(each.onnx for each in models if each)
        code_bytes = sum(each.code_bytes for each in self.features.values())
        return 3 * sum(len(each or b"") for each in files) + code_bytes

    def load(self, provider: Provider, link: Link | None = None) -> Models:
        """Load the models. With a `link`, they hand a call to a card whenever that is quicker."""
        detector = None
        if self.detector:
            from faceshard.workers.detect.load import load_detector  # onnx is slow to import

            detector = load_detector(self.detector, provider)
        embedder = Embedder(self.embedder, provider) if self.embedder else None
        recogniser = Recogniser(self.recogniser, provider) if self.recogniser else None
        features = {name: each.load(provider, link) for name, each in self.features.items()}
        mesh = Mesh(self.mesh, provider, link) if self.mesh else None
        models = Models(detector, embedder, recogniser, provider.is_device, features, mesh, link)
        for name, (owner, method) in models.batched().items():
            if link and owner is not mesh and not (isinstance(owner, Extractor) and owner.is_placed):
                setattr(owner, method, link.shared(name, getattr(owner, method)))
        return models
