"""Reading a dataset's label files, in any of the formats."""

import os
from collections.abc import Mapping
from pathlib import Path

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Labels
from faceshard.pipeline.labels.formats import (
    afew,
    aff_wild,
    aff_wild2,
    affectnet,
    bp4d,
    c_expr_db,
    disfa,
    emotionet,
    raf_db,
    s_aff_wild2,
    table,
)
from faceshard.pipeline.labels.labelset import LabelSet
from faceshard.pipeline.labels.recognise import recognise
from faceshard.schemas.sections.labels import LabelRecipe
from faceshard.workers.decode.source import Source

READERS = {
    "table": table.read,
    "s_aff_wild2": s_aff_wild2.read,
    "aff_wild2": aff_wild2.read,
    "c_expr_db": c_expr_db.read,
    "aff_wild": aff_wild.read,
    "affectnet": affectnet.read,
    "afew": afew.read,
    "raf_db": raf_db.read,
    "emotionet": emotionet.read,
    "disfa": disfa.read,
    "bp4d": bp4d.read,
    "bp4d_plus": bp4d.read,  # some BP4D files have BP4D+'s header, so each file speaks for itself
}


def read_labels(
    path: Path, recipe: LabelRecipe, sources: Mapping[str, Source], *, ready_made: bool = False
) -> LabelSet:
    """Every label below `path`, each with its source and that source's own frame."""
    path = Path(os.path.abspath(path.expanduser()))  # the folders above it may name the task and the split
    if not path.exists():
        raise UsageError(f"{path}: no such file or folder of labels.")
    labels = Labels(recipe, sources, ready_made=ready_made)
    try:
        READERS[recipe.format](path, labels)
        found = labels.finish()
        if not len(found.rows):
            raise UsageError(f"{path} holds no labels.")
    except UsageError as error:
        seeming = recognise(path)
        if not seeming or READERS[recipe.format] in map(READERS.get, seeming):
            raise
        raise UsageError(
            f"{error} It was read as the format {recipe.format}, but looks like another: "
            f"add --set labels.format={seeming[0]}."
        ) from error
    return found
