"""Which settings each kind of row depends on, so that a change rebuilds only what it affects."""

import hashlib
import json
from typing import Any

from faceshard.manifest import Manifest
from schemas.recipe import Recipe

# Raise by hand when the same recipe and source would give other rows, as after a new default.
ALGORITHM = 1

_SEARCH = (
    "detector.family",
    "detector.model",
    "detector.search_side",
    "detector.min_face",
    "detector.min_score",
)
_TRACKING = (*_SEARCH, "detector.search", "tracks")
_DEPENDS_ON = {
    "photo": _SEARCH,
    "video": (*_TRACKING, "decode.segment_seconds"),
    "sequence": (*_TRACKING, "decode.sequence_fps"),
    "crop": ("faces",),
    "split": ("splits",),
}


def flat(recipe: dict[str, Any]) -> dict[str, Any]:
    """A stored recipe by dotted key."""
    return {f"{section}.{key}": value for section, keys in recipe.items() for key, value in keys.items()}


def made_with(recipe: Recipe, model_sha256: str) -> dict[str, str]:
    """A digest for each stage. Defaults are left out, so that a new key rebuilds nothing."""
    defaults = flat(Recipe().stored())
    values = {key: value for key, value in flat(recipe.stored()).items() if value != defaults[key]}
    values["detector.model"] = model_sha256  # it counts by content, wherever its file is
    digests = {}
    for stage, keys in _DEPENDS_ON.items():
        used = {key: value for key, value in values.items() if key in keys or key.split(".")[0] in keys}
        digests[stage] = hashlib.sha256(json.dumps([ALGORITHM, used], sort_keys=True).encode()).hexdigest()[
            :16
        ]
    return digests


def differences(head: Manifest, recipe: Recipe, model_sha256: str) -> list[str]:
    """In words, the settings that differ from those of the latest version."""
    before = flat(Recipe().stored()) | flat(head.recipe)
    reasons = [
        f"{key} changed from {before[key]} to {value}"
        for key, value in flat(recipe.stored()).items()
        if value != before[key]
    ]
    if head.built_by["model_sha256"] != model_sha256:
        reasons.append("the weights changed")
    if head.built_by["algorithm"] != str(ALGORITHM):
        reasons.append("this release of faceshard finds or crops faces differently")
    return reasons
