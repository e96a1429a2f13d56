"""Which settings each kind of row depends on, so that a change rebuilds only what it affects."""

import hashlib
import json
from typing import Any, get_args

from faceshard.schemas.recipe import Recipe, settings
from faceshard.schemas.sections.base import MOVING, Stage
from faceshard.schemas.shape import Shape
from faceshard.store.manifest import Manifest

# Raise by hand when the same recipe and source would give other rows, as after a new default.
ALGORITHM = 2


def digest_of(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]


def flat(recipe: dict[str, Any]) -> dict[str, Any]:
    """A stored recipe by dotted key."""
    return {f"{section}.{key}": value for section, keys in recipe.items() for key, value in keys.items()}


def made_with(recipe: Recipe, model_sha256: str, shape: Shape) -> dict[str, str]:
    """A digest for each stage. Defaults are left out, so that a new key rebuilds nothing."""
    values = flat(recipe.stored())
    defaults = flat(Recipe().stored())
    crops_are_redone = recipe.clips.mode == "faces" and not recipe.faces.enabled  # no landmarks are stored
    digests = {}
    for stage in get_args(Stage):
        stages = {stage, "crop"} if crops_are_redone and stage in MOVING else {stage}
        keys = [setting.key for setting in settings() if stages.intersection(setting.redoes)]
        used = {key: values[key] for key in keys if values[key] != defaults[key]}
        if "detector.model" in keys:
            used["detector.model"] = model_sha256  # it counts by content, wherever its file is
        if stage == "crop" and recipe.faces.ready_made:
            used = {}
        digests[stage] = digest_of(ALGORITHM, used)
    columns = [
        (table, field.name, str(field.type)) for table in shape.tables for field in shape.schemas[table]
    ]
    return digests | {"columns": digest_of(columns)}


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
