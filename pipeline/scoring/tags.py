"""Scoring scene, object and action tags, which belong to whole videos."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard import metrics
from faceshard.errors import UsageError
from faceshard.metrics import Floats
from faceshard.pipeline.export.stored import Stored
from faceshard.pipeline.labels.tags.cells import CellError, normalised
from faceshard.pipeline.scoring.match import Match
from faceshard.pipeline.scoring.predictions import read_table
from faceshard.pipeline.scoring.request import Flags, Request, Result
from faceshard.pipeline.tabular.sheet import Sheet
from faceshard.vocabulary import TAG_TASKS


def score_tags(stored: Stored, request: Request) -> Result:
    sheet = read_table(request.path)
    sheet.check_width(len(sheet.names), least=1)
    videos = _as_wanted(
        stored.columns("sources", ["source", "split", "duplicate_of", "clips", "faces", *TAG_TASKS])
    )
    columns = _columns(sheet)
    tasks = [task for task in TAG_TASKS if task in columns and videos[task].null_count < len(videos)]
    if not tasks:
        sheet.fail(
            None, "no column holds scores for the dataset's tags. They are called like actions:running."
        )

    def known(task: str, split: str) -> Flags:
        here = split == "all" or pc.equal(videos["split"], split).fill_null(False).to_numpy()
        return videos[task].is_valid().to_numpy() & here

    def labelled(split: str) -> Flags:
        return np.logical_or.reduce([known(task, split) for task in tasks])

    match = Match(sheet, videos)
    result = Result(request.choose_split(match, videos, labelled), unused=match.unused)
    match.check_distinct(videos, np.flatnonzero(labelled(result.split)))
    unseen = videos["clips"].fill_null(0).to_numpy() + videos["faces"].to_numpy() == 0
    result.skipped = int((labelled(result.split) & unseen & request.skip_absent).sum())
    pairs, any_filled = {}, np.zeros(len(videos), bool)
    for task in tasks:
        rows = np.flatnonzero(known(task, result.split) & ~(unseen & request.skip_absent))
        tags, truth = _truth(videos[task].take(rows))
        if absent := [tag for tag in tags if tag not in columns[task]]:
            sheet.fail(
                None, f"there is no column {task}:{absent[0]}. {len(absent):,} of the {task} lack one."
            )
        if not tags:
            raise UsageError(f"No video in {result.split} has any of the {task}. Choose another --split.")
        scores = np.column_stack([match.take(tag, sheet.numbers(columns[task][tag]), rows) for tag in tags])
        missing = np.isnan(scores).sum(axis=1) > 0
        if (missing & ~(unseen[rows] & request.fill)).any():
            what = f"scores of {task}"
            match.check_filled(f"score for some of the {task}", rows[missing & ~unseen[rows]])
            request.refuse_missing(what, result.split, videos.take(rows), missing, unseen[rows], "no clip")
        any_filled[rows[missing]] = True
        pairs[task] = truth, np.nan_to_num(scores, nan=-1e300)
        result.labels[task] = len(rows)
    result.filled = int(any_filled.sum())
    if len(pairs) == len(TAG_TASKS):
        result.metrics["soa"] = metrics.soa(**pairs)
    elif request.metrics:
        raise UsageError(
            f"soa needs labels and scores for {', '.join(TAG_TASKS)}. Without --metric, each gets its mAP."
        )
    else:
        result.metrics = {
            f"map-{task}": {"score": metrics.mean_average_precision(*pairs[task])} for task in pairs
        }
    return result


def _as_wanted(sources: pa.Table) -> pa.Table:
    """A duplicate's tags would count twice."""
    videos = sources.filter(pc.field("duplicate_of").is_null())
    for name in ("frame", "person", "track"):
        videos = videos.append_column(name, pa.nulls(len(videos)))
    return videos.append_column("key", videos["source"])


def _columns(sheet: Sheet) -> dict[str, dict[str, int]]:
    """For each task, the position of each tag's column."""
    found: dict[str, dict[str, int]] = {}
    for position, header in enumerate(sheet.header):
        task, _, tag = header.partition(":")
        task = f"{task.strip().lower().removesuffix('s')}s"
        try:
            name = normalised(tag)
        except CellError as error:
            sheet.fail(None, str(error))
        if name and found.setdefault(task, {}).setdefault(name, position) != position:
            sheet.fail(None, f"two columns mean {task}:{name}. Remove one.")
    return found


def _truth(lists: pa.ChunkedArray) -> tuple[list[str], Floats]:
    """The tags that occur, and [videos, tags] of 0 and 1."""
    flat = pc.list_flatten(lists).combine_chunks().dictionary_encode()
    truth = np.zeros((len(lists), len(flat.dictionary)))
    truth[pc.list_parent_indices(lists).to_numpy(), flat.indices.to_numpy()] = 1
    return flat.dictionary.to_pylist(), truth
