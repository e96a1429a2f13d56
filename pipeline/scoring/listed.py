"""A template's pictures in a dataset's terms, which tell a gap in the predictions from a wrong file."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.export.names import folded
from faceshard.pipeline.export.places import Places
from faceshard.pipeline.export.stored import Stored
from faceshard.pipeline.scoring.request import Flags
from faceshard.pipeline.scoring.template import Template
from faceshard.pipeline.tabular.sheet import Sheet, matches
from faceshard.workers.annotate.pairs import Rows

NO_FACE, BEYOND, SKIPPED, FAR_BEYOND, UNKNOWN = range(5)
"""Why a picture might have no prediction. From `SKIPPED` on, a mistake is the likelier cause."""

MAX_BEYOND = 30  # frames; the organisers' lists are known to run 1 or 2 past the decoded ones

_CAUSES = {
    UNKNOWN: "whose video is not in the dataset, or is there twice. Is it the right dataset?",
    FAR_BEYOND: f"more than {MAX_BEYOND} frames past the end of their video. Is the video whole?",
    SKIPPED: "that have a face. Is the file whole?",
}


@dataclass(frozen=True)
class Listed:
    """Each array has an item for each distinct key.

    Attributes:
        rows: for each of the template's rows, its key's place in the others.
        groups: a number for each folder, which is one person in one video.
    """

    wanted: pa.Table
    rows: Rows
    groups: Rows
    numbers: Rows
    states: Rows

    @classmethod
    def of(cls, stored: Stored, template: Template) -> "Listed":
        keys = template.sheet.text(0).combine_chunks().dictionary_encode()
        _, firsts = np.unique(keys.indices, return_index=True)
        folders, numbers = template.folders.take(firsts).dictionary_encode(), template.numbers[firsts]
        names, groups = folders.dictionary.to_pylist(), folders.indices.to_numpy().astype(np.int64)
        places = Places(stored, names)
        owners = {folded(folder): who for who, folder in places.folders.items()}
        people = [owners.get(folded(name), ("", None)) for name in names]
        sources = pa.array([source or None for source, _ in people], pa.string()).take(groups)
        persons = pa.array([person for _, person in people], pa.string()).take(groups)
        frames = numbers - np.array([places.shift(who) for who in people])[groups]

        own = pa.array([places.folders.get(who) for who in people], pa.string()).take(groups)
        placed = pa.concat_tables(places.faces(part) for part in stored.manifest.parts)
        at = pc.index_in(_joined(own, pa.array(numbers)), _joined(placed["folder"], placed["number"]))
        tracks = placed["track"].take(at)

        counts = stored.columns("sources", ["source", "frames"])
        lengths = counts["frames"].take(pc.index_in(sources, counts["source"])).fill_null(0).to_numpy()
        is_video = np.array([places.kinds.get(source) == "video" for source, _ in people])[groups]
        past = (frames + 1 - lengths) * is_video
        states = np.select(
            [sources.is_null().to_numpy(False), tracks.is_valid().to_numpy(), past > MAX_BEYOND, past > 0],
            [UNKNOWN, SKIPPED, FAR_BEYOND, BEYOND],
            NO_FACE,
        )
        wanted = {
            "key": keys.dictionary,
            "source": sources,
            "frame": frames,
            "person": persons,
            "track": tracks,
        }
        return cls(pa.table(wanted), keys.indices.to_numpy(), groups, numbers, states)

    def check_gaps(self, sheet: Sheet, gaps: Flags, force: bool) -> None:
        """`gaps` are the keys that `sheet` has no prediction for."""
        if gaps.all():
            example = self.wanted["key"][0].as_py()
            raise UsageError(
                f"{sheet.path} has a prediction for none of the template's keys, such as {example}."
            )
        if sheet.find("key") and self.numbers.min() > 0:
            from_0 = matches(sheet.text("key"), r".*[/\\]0+\.\w+")
            sheet.refuse(
                from_0, "key", "but the template counts frames from 1, so all would be one frame off."
            )
        for state, cause in _CAUSES.items():
            if (wrong := gaps & (self.states == state)).any() and not force:
                raise UsageError(
                    f"{sheet.path} has no prediction for {wrong.sum():,} of the template's pictures, such as "
                    f"{self.wanted['key'][wrong.argmax()].as_py()}, {cause} --force fills them all the same."
                )


def _joined(folders: pa.Array, numbers: pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(folders, numbers.cast(pa.string()), "/")
