"""Reading the label, tag and people files that the recipe names, before any video is opened."""

from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING

from faceshard.errors import UsageError
from faceshard.pipeline.labels.sources import Matcher
from faceshard.pipeline.versions.forgotten import Forgotten, redactor
from faceshard.schemas.recipe import Recipe
from faceshard.schemas.shape import Shape
from faceshard.store.location import is_s3

if TYPE_CHECKING:  # these are imported late, because a build without labels needs none of them
    from faceshard.pipeline.annotate.labels import Labels
    from faceshard.pipeline.labels.tags.read import Tags
    from faceshard.workers.annotate.people import Choice


@dataclass
class Given:
    """What the user's files say. The object is false if there are neither labels nor tags."""

    shape: Shape
    labels: "Labels | None" = None
    tags: "Tags | None" = None
    people: "dict[str, dict[str | None, Choice]]" = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    without_source: tuple[int, list[str]] = (0, [])  # how many labels name no source, and some of their keys
    unlabelled: list[str] = field(default_factory=list)  # the sources that no label names

    def __bool__(self) -> bool:
        return self.labels is not None or self.tags is not None


def read_given(recipe: Recipe, matcher: Matcher, forgotten: Forgotten) -> Given:
    """Read the files, leaving out the labels of erased sources."""
    shape, sources = Shape.of(recipe), matcher.sources
    if recipe.labels.path is None:
        return Given(shape)
    path = _local(recipe.labels.path, "--labels")
    if recipe.labels.format == "tags":
        from faceshard.pipeline.labels.tags.read import read_tags

        tags = read_tags(path, recipe.tags, matcher)
        names = [name for name in tags.without_source if not forgotten.fit(name)[0]]
        missing = len(names), names
        unlabelled = [name for name in sources if name not in tags.labelled]
        return Given(replace(shape, tags=True), None, tags, {}, [], missing, unlabelled)

    from faceshard.pipeline.annotate.labels import Labels
    from faceshard.pipeline.labels.people import read_people
    from faceshard.pipeline.labels.read import read_labels

    if recipe.clips.mode == "faces" and not recipe.faces.enabled:
        raise UsageError("Labelled face clips need faces.enabled, since the person is chosen from `faces`.")
    people: dict[str, dict[str | None, Choice]] = {}
    notes: list[str] = []
    if recipe.join.people:
        people, notes = read_people(_local(recipe.join.people, "join.people"), matcher)
    found = read_labels(path, recipe.labels, matcher, ready_made=recipe.faces.ready_made)
    found.rows, erased = forgotten.without_their_labels(found.rows)
    labels = Labels(found)
    # As examples, one key from each video or folder says more than the first frames of a single video.
    keys = (
        key for batch in labels.orphans.select(["key"]).to_batches(2**16) for key in batch["key"].to_pylist()
    )
    missing = len(labels.orphans), list({key.rpartition("/")[0] or key: key for key in keys}.values())
    unlabelled = [name for name in sources if name not in labels]
    return Given(
        labels.shape(shape),
        labels,
        None,
        people,
        list(map(redactor(erased), labels.notes + notes)),
        missing,
        unlabelled,
    )


def _local(location: str, what: str) -> Path:
    if is_s3(location):
        raise UsageError(f"{what} must be on the driver's own disk. Copy {location} there first.")
    path = Path(location).expanduser()
    if not path.exists():
        raise UsageError(f"{what} {location}: no such file or folder.")
    return path
