"""The user's own table, in which each row labels a whole source, a frame or a span of time."""

import re
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.pipeline.labels.collect import Collector, FileRows
from faceshard.pipeline.labels.formats.table_columns import KNOWN, Columns
from faceshard.pipeline.labels.values import Floats, Ints, Values
from faceshard.pipeline.tabular import Sheet, read_sheet, word
from faceshard.workers.decode.source import Source

_RUN_FROM_ONE = 5
_FOOTERS = ("", "total", "grand_total", "sum", "mean", "average")


def read(path: Path, labels: Collector) -> None:
    if path.is_dir():
        raise UsageError(f"{path} is a folder, but a table of labels is one CSV or Parquet file.")
    sheet = read_sheet(path, KNOWN)
    columns = Columns(sheet)
    names = columns.names().combine_chunks().dictionary_encode()
    at, written = names.indices.to_numpy(), names.dictionary.to_pylist()
    labels.matcher.survey(path, written)
    found = [_located(labels, name) for name in written]
    kinds = np.array([source.kind if source else "" for source, _ in found])
    video, photo, sequence = ((kinds == kind)[at] for kind in ("video", "photo", "sequence"))
    footer = [not source and word(name) in _FOOTERS for name, (source, _) in zip(written, found, strict=True)]
    if (wrong := np.array(footer, bool)[at]).any():
        sheet.fail(int(wrong.argmax()), f"{written[at[wrong.argmax()]]!r} is no source. Delete that row.")
    own_frames = np.array([frame for _, frame in found], float)[at]
    frames, (starts, ends) = columns.frames(), columns.spans()
    people, subjects, boxes, landmarks = columns.people(), columns.subjects(), *columns.faces()
    values = columns.values(labels)
    labels.notes += columns.unused()
    both = ~np.isnan(frames) & ~np.isnan(starts)
    sheet.fail_where(both, "it has both a frame and a span of time. Give one of them.")
    numbered = np.where(np.isnan(own_frames), frames, np.nan)
    first = _first_frame(labels, sheet, at, np.where(video, frames, np.nan))
    frames = np.fmin(own_frames, numbered - first * ~sequence + labels.recipe.frame_offset)
    sheet.fail_where(~sequence & (numbered < first), "it has a frame 0, but labels.first_frame is 1.")
    starts[photo] = ends[photo] = np.nan
    if not np.isnan(boxes[video, 0]).all():
        labels.notes.append(f"{path} has boxes for videos, but only those of photos choose a face.")
    boxes[~photo] = landmarks[~photo] = np.nan

    # `A.MP4` and `a` may be one source. Keys use its first spelling, so that such rows merge as repeats.
    spellings: dict[object, str] = {}
    same = [
        spellings.setdefault((source.name, str(frame)), name) if source else name
        for name, (source, frame) in zip(written, found, strict=True)
    ]
    whose = _joined(pa.array(same, pa.string()).take(at), ("_", people))
    corners = [("," if side else "#", boxes[:, side].round()) for side in range(4)]
    keys = _joined(whose, ("/", numbered), ("@", starts), ("-", ends), *corners)
    _refuse_overlaps(sheet, whose, starts, ends, values)
    unique, rows, values = labels.by_key([FileRows(path, sheet.lines, pa.chunked_array([keys]), values)])
    if subjects.null_count < len(sheet):
        others = pc.not_equal(subjects, subjects.take(rows).take(pc.index_in(keys, unique)))
        cause = "it repeats an earlier row, but with another subject."
        sheet.fail_where(others.fill_null(False).to_numpy(), cause)
    numbers = {"frame": frames, "start_time": starts, "end_time": ends, "box": boxes, "landmarks": landmarks}
    labels.add(
        unique,
        values,
        source=pa.array([source and source.name for source, _ in found], pa.string()).take(at[rows]),
        person=people.take(rows),
        subject=subjects.take(rows),
        **{name: column[rows] for name, column in numbers.items() if not np.isnan(column).all()},
    )


def _located(labels: Collector, name: str) -> tuple[Source | None, float]:
    """Return the source that a name means, and its frame if the name is that of a single picture."""
    if source := labels.matcher.one(name):
        return source, 0 if source.kind == "photo" else np.nan
    if picture := re.fullmatch(r"(.+)[/\\]([^/\\]*?)(\d{1,15})([^\d/\\]*)\.[A-Za-z]{3,4}", name):
        folder, before, number, after = picture.groups()
        sequences = [each for each in labels.matcher.all(folder) if each.members]
        own = [each for each in sequences if "#" not in each.name or each.name.endswith(f"/{before}#{after}")]
        if source := labels.matcher.only(f"{folder}/{before}#{after}", own):
            return source, int(number)
    labels.matcher.refuse_loose_pictures(name)
    return None, np.nan


def _first_frame(labels: Collector, sheet: Sheet, videos: Ints, frames: Floats) -> int:
    """Return the number of a video's first frame. It is 0 unless set; stop if the rows suggest it is 1."""
    if labels.recipe.first_frame is not None:
        return labels.recipe.first_frame
    if not (frames == 0).any() and (early := frames <= _RUN_FROM_ONE).any():
        distinct = np.unique(np.column_stack([videos[early], frames[early]]), axis=0)
        if np.bincount(distinct[:, 0].astype(int)).max() == _RUN_FROM_ONE:
            sheet.fail_where(
                frames == 1,
                "its frames run 1, 2, 3 and no video has a frame 0. Set labels.first_frame=1 if frame 1 is "
                "a video's first, or else labels.first_frame=0.",
            )
    return 0


def _joined(start: pa.Array, *pieces: tuple[str, Floats | pa.ChunkedArray]) -> pa.Array:
    """Append each piece to `start` after its separator, in the rows where the piece is not empty."""
    for separator, piece in pieces:
        cells = pa.array(piece, from_pandas=True) if isinstance(piece, np.ndarray) else piece.combine_chunks()
        if cells.null_count < len(cells):
            start = pc.binary_join_element_wise(
                start, cells.cast(pa.string()), separator, null_handling="skip"
            )
    return start


def _refuse_overlaps(sheet: Sheet, whose: pa.Array, starts: Floats, ends: Floats, values: Values) -> None:
    """Stop if two spans of one person overlap with different values. Equal spans are merged as repeats."""
    owners = whose.dictionary_encode().indices.to_numpy()
    spans = np.flatnonzero(~np.isnan(starts))
    spans = spans[np.lexsort((starts[spans], owners[spans]))]
    for name, column in values.items():
        longest = None  # the span that ends last, among those seen so far
        for row in spans[~np.isnan(column[spans])].tolist():
            if longest is not None and owners[longest] == owners[row]:
                is_repeat = (starts[row], ends[row]) == (starts[longest], ends[longest])
                if starts[row] < ends[longest] and column[row] != column[longest] and not is_repeat:
                    sheet.fail(
                        row,
                        f"its span overlaps that of {sheet.unit} {sheet.lines[longest]}, "
                        f"but its {name.removesuffix('_id')} differs.",
                    )
                if ends[row] <= ends[longest]:
                    continue
            longest = row
