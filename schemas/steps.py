"""The steps that turn a source into rows, each declared once.

A step is out of date when its revision, its columns, a setting that it reads or a step before it has
changed. A build runs only such steps. `workers/extract.py` shows them at work.
"""

import hashlib
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from faceshard.schemas import tables
from faceshard.schemas.recipe import Recipe, flat
from faceshard.schemas.sections.features import DECISIVE
from faceshard.schemas.tables import Column

Kind = Literal["video", "sequence", "photo", "given"]
"""What a source is, as far as steps go. A `given` photo has labels that bring their own landmarks."""


@dataclass(frozen=True)
class Step:
    meaning: str
    revision: int  # raise it when the same input would give other output
    runs: bool = True
    inputs: tuple[str, ...] = ()  # earlier steps; one that does not run is ignored
    settings: Mapping[str, bool] = field(default_factory=dict)  # each with whether it matters here
    writes: Mapping[str, tuple[Column, ...]] = field(default_factory=dict)  # by table
    private_settings: Mapping[str, bool] = field(default_factory=dict)  # these change nothing for later steps
    private_inputs: tuple[str, ...] = ()  # nor do these

    @property
    def signature(self) -> str:
        """A digest that changes with the revision, and by itself when the step gains a column."""
        return digest_of(self.revision, [each.name for group in self.writes.values() for each in group])


def declared(recipe: Recipe, kind: Kind) -> dict[str, Step]:
    """Return every step, in order, as it applies to one kind of source under this recipe."""
    faces, clips, sound = recipe.faces, recipe.clips, recipe.audio.mode
    video, moves = kind == "video", kind in ("video", "sequence")
    crops, cuts = faces.enabled and not faces.ready_made, moves and clips.mode != "none"
    face_clips, random = cuts and clips.mode == "faces", clips.mode == "random"
    smooth_crops = crops and moves and faces.smooth
    thinning = {"faces.fps": moves and faces.enabled and faces.fps is not None}
    on_mesh = ("mesh",) if faces.landmarks == "mesh" else ()
    return {
        "decode": Step(
            "Read the frames",
            revision=2,
            settings={"decode.decoder": video, "decode.sequence_fps": kind == "sequence"},
        ),
        "store": Step(
            "Store pictures that are already cropped",
            revision=1,
            runs=faces.ready_made,
            inputs=("decode",),
            settings=thinning,
            writes={"frames": tables.FRAMES, "faces": tables.TRACKED},
        ),
        "detect": Step(
            "Find the faces in each frame",
            revision=4,
            runs=(crops or face_clips) and kind != "given",
            inputs=("decode",),
            settings=_all(recipe, "detector") | {"detector.search": moves} | thinning,
            writes={"detections": tables.DETECTIONS},
        ),
        "track": Step(
            "Link the faces into tracks",
            revision=2,
            runs=crops or face_clips,
            inputs=("detect",),
            settings=_all(recipe, "tracks", moves),
        ),
        "mesh": Step(
            "Fit the mesh to each face, in the source's pixels",
            revision=1,
            runs=(crops and recipe.needs_mesh) or (face_clips and bool(on_mesh)),
            inputs=("decode", "track"),
            settings={"faces.landmarks": True},
        ),
        "smooth": Step(
            "Steady each track's landmarks",
            revision=1,
            runs=smooth_crops or face_clips,
            inputs=("decode", "track", *on_mesh),
            settings={"faces.smooth_seconds": True},
        ),
        "crop": Step(
            "Align, crop and measure each face",
            revision=1,
            runs=crops,
            inputs=("decode", "smooth" if smooth_crops else "track", *on_mesh),
            settings=dict.fromkeys(("faces.size", "faces.template", "faces.format"), True)
            | {"faces.quality": faces.format == "jpeg"},
            writes={"frames": tables.FRAMES, "faces": (*tables.TRACKED, *tables.CROPPED, *tables.MEASURED)},
            private_settings={
                "faces.margin": faces.margin > 0 and "cropped" in faces.pictures,
                "faces.pictures": len(faces.pictures) == 1,
                f"features.{recipe.mesh_column}": recipe.mesh_column is not None,
            },
            private_inputs=("mesh",) if recipe.needs_mesh else (),
        ),
        "recognise": Step(
            "Embed a few crops of each track, and cut a track where the person changes",
            revision=1,
            runs=recipe.people.enabled is True,
            inputs=("decode", "track", "crop") if faces.serve_recogniser else ("decode", "track"),
            settings={"people.model": True, "people.threshold": True},
            writes={"looks": tables.LOOKS},
        ),
        "cut": Step(
            "Choose each clip's frames",
            revision=1,
            runs=cuts,
            inputs=("decode", "track") if face_clips else ("decode",),
            settings=dict.fromkeys(("clips.mode", "clips.seconds", "clips.frames", "clips.hop"), True)
            | {"clips.fps": True, "clips.seed": random, "clips.seek": random and video},
            writes={"clips": tables.CUT},
        ),
        "resize": Step(
            "Scale or align a clip's frames",
            revision=2,
            runs=cuts,
            inputs=("cut", "smooth") if face_clips else ("cut",),
            settings=dict.fromkeys(("clips.width", "clips.height"), not face_clips)
            | dict.fromkeys(("faces.size", "faces.template"), face_clips),
        ),
        "encode": Step(
            "Encode a clip's frames",
            revision=1,
            runs=cuts,
            inputs=("resize",),
            settings={"clips.format": True, "clips.quality": clips.format == "jpeg"},
            writes={"clips": (tables.RGB,)},
        ),
        "flow": Step(
            "Compute the flow between a clip's frames",
            revision=1,
            runs=cuts and recipe.flow.enabled,
            inputs=("resize",),
            settings=_all(recipe, "flow"),
            writes={"clips": (tables.FLOW,)},
        ),
        "clip_sound": Step(
            "Cut each clip's sound",
            revision=1,
            runs=video and sound == "clips",
            inputs=("cut",),
            writes={"clips": (tables.CLIP_SOUND,)},
        ),
        "sound": Step(
            "Store a video's whole sound",
            revision=1,
            runs=video and sound == "source",
            inputs=("decode",),
            writes={"audio": tables.SOUND},
        ),
        "embed": Step(
            "Compute the features and the signature that duplicates are found by",
            revision=2,
            runs=moves and recipe.dedup.enabled,
            inputs=("decode",),
            settings={"dedup.frames": True},
            writes={"embeddings": tables.EMBEDDINGS, "signatures": tables.SIGNATURES},
        ),
    }


# Each feature but the mesh is such a step, called `features.NAME`. It runs as rows of `faces` are written.
FEATURE = Step(
    "Run a model over each aligned crop",
    revision=1,
    inputs=("store", "crop"),
    settings={"faces.size": True} | {f"features.NAME.{key}": True for key in ("model", *DECISIVE)},
)
FEATURE_PREFIX = "features."

# This step comes last, and works on whole parts. The driver also runs it wherever a source's labels,
# tags or duplicates have changed.
ANNOTATE = Step(
    "Give rows their splits, labels and tags",
    revision=2,
    settings=dict.fromkeys(("splits.train", "splits.val", "splits.test", "splits.seed"), True),
)


def _all(recipe: Recipe, section: str, matter: bool = True) -> dict[str, bool]:
    return {f"{section}.{key}": matter for key in vars(getattr(recipe, section))}


def kind_of(kind: Kind, given: bytes | None) -> Kind:
    return "given" if given else kind


def running(recipe: Recipe, kind: Kind) -> dict[str, Step]:
    """Return the steps that a fresh build runs on one kind of source."""
    return {name: step for name, step in declared(recipe, kind).items() if step.runs}


def with_inputs(steps: Mapping[str, Step], wanted: Collection[str], stored: Collection[str]) -> set[str]:
    """Return the `wanted` steps and all that they need, short of those whose output is `stored`."""
    needed = steps.keys() & wanted
    for name in reversed(list(steps)):
        if name in needed:
            inputs = (*steps[name].inputs, *steps[name].private_inputs)
            needed |= {each for each in inputs if each in steps and each not in stored}
    return needed


def built_on(steps: Mapping[str, Step], first: str) -> set[str]:
    """Return a step and all that read its output, directly or through others."""
    found = {first}
    for name, step in steps.items():
        if found.intersection(step.inputs):
            found.add(name)
    return found


def signatures() -> dict[str, str]:
    """Return each step's signature in this release."""
    every = declared(Recipe(), "video") | {"features": FEATURE, "annotate": ANNOTATE}
    return {name: step.signature for name, step in every.items()}


def digests(recipe: Recipe, weights: Mapping[str, str], signed: Mapping[str, str]) -> dict[str, str]:
    """Return a digest of all that each step depends on, under keys such as `video.detect`.

    `weights` has the models' hashes, as a manifest's `built_by` does, since weights count by content.
    """
    values = flat(recipe.stored())
    values |= {"detector.model": weights["model_sha256"], "people.model": weights.get("recogniser_sha256")}
    values["faces.landmarks"] = weights.get("mesh_sha256")
    values[f"features.{recipe.mesh_column}"] = recipe.mesh_column

    def own(name: str, step: Step) -> str:
        return digest_of(signed.get(name), [values[key] for key, matters in step.settings.items() if matters])

    found = {"annotate": own("annotate", ANNOTATE)}
    for kind in get_args(Kind):
        passed_on: dict[str, str] = {}
        for name, step in running(recipe, kind).items():
            digest = passed_on[name] = digest_of(
                own(name, step), [passed_on.get(each) for each in step.inputs]
            )
            private = [values[key] for key, matters in step.private_settings.items() if matters]
            private += [passed_on[each] for each in step.private_inputs]
            found[f"{kind}.{name}"] = digest_of(digest, private) if private else digest
        crops = [recipe.faces.size, *(passed_on.get(each) for each in FEATURE.inputs)]
        for name, feature in recipe.crop_features.items():
            key = FEATURE_PREFIX + name
            found[f"{kind}.{key}"] = digest_of(
                signed.get("features"), weights.get(key), feature.decisive, crops
            )
    return found


def features_among(steps: Collection[str]) -> set[str]:
    """Return the names of the features whose steps are among these."""
    return {step.removeprefix(FEATURE_PREFIX) for step in steps if step.startswith(FEATURE_PREFIX)}


def without_features(steps: Collection[str]) -> set[str]:
    return {step for step in steps if not step.startswith(FEATURE_PREFIX)}


def changed_steps(old: Mapping[str, str], new: Mapping[str, str], kind: Kind) -> set[str]:
    """Return the steps that differ between two sets of `digests`, or that only one of them has."""
    keys = {key for key, _ in old.items() ^ new.items()}
    return {key.removeprefix(f"{kind}.") for key in keys if key.startswith(f"{kind}.")}


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
