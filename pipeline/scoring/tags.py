"""Scoring scene, object and action tags, which belong to whole videos."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard import metrics
from faceshard.dataset import Dataset
from faceshard.errors import UsageError
from faceshard.pipeline.labels.tags.cells import CellError, normalised
from faceshard.pipeline.scoring.match import Match
from faceshard.pipeline.scoring.predictions import read_table
from faceshard.pipeline.scoring.request import Request, Result
from faceshard.pipeline.tabular.sheet import Sheet
from faceshard.store.columns import with_columns
from faceshard.training.labels import multi_hot
from faceshard.vocabulary import TAG_TASKS


def score_tags(dataset: Dataset, request: Request) -> Result:
    sheet = read_table(request.path)
    sheet.check_width(len(sheet.names), least=1)
    videos = dataset.columns("sources", ["source", "split", "duplicate_of", "clips", "faces", *TAG_TASKS])
    videos = videos.filter(pc.field("duplicate_of").is_null())  # or a duplicate's tags would count twice
    nowhere = dict.fromkeys(("frame", "person", "track"), pa.nulls(len(videos)))
    videos = with_columns(videos, {"key": videos["source"], **nowhere})
    columns = _columns(sheet)
    tasks = [task for task in TAG_TASKS if task in columns and videos[task].null_count < len(videos)]
    if not tasks:
        example = "They are called like actions:running."
        sheet.fail(None, f"no column holds scores for the dataset's tags. {example}")
    match = Match(sheet, videos)
    result, known = request.choose_split(match, dict.fromkeys(tasks, "split"))
    labelled = np.logical_or.reduce([*known.values()])
    match.check_distinct(np.flatnonzero(labelled))
    unseen = videos["clips"].fill_null(0).to_numpy() + videos["faces"].to_numpy() == 0
    result.skipped = int((labelled & unseen & request.skip_absent).sum())
    pairs, any_filled = {}, np.zeros(len(videos), bool)
    for task in tasks:
        rows = np.flatnonzero(known[task] & ~(unseen & request.skip_absent))
        tags = pc.list_flatten(lists := videos[task].take(rows)).unique().to_pylist()
        if absent := [tag for tag in tags if tag not in columns[task]]:
            sheet.fail(
                None, f"there is no column {task}:{absent[0]}. {len(absent):,} of the {task} lack one."
            )
        if not tags:
            raise UsageError(f"No video in {result.split} has any of the {task}. Choose another --split.")
        scores = np.column_stack([match.take(tag, sheet.numbers(columns[task][tag]), rows) for tag in tags])
        missing = rows[np.isnan(scores).any(axis=1)]
        match.refuse_blank(f"score for some of the {task}", missing[~unseen[missing]])
        request.check_missing(match, f"scores of {task}", result.split, missing, unseen, "no clip")
        any_filled[missing] = True
        pairs[task] = multi_hot(lists, tags), np.nan_to_num(scores, nan=-1e300)
        result.labels[task] = len(rows)
    result.filled = int(any_filled.sum())
    if len(pairs) == len(TAG_TASKS):
        result.metrics["soa"] = metrics.soa(**pairs)
    elif request.metrics:
        raise UsageError(
            f"soa needs labels and scores for {', '.join(TAG_TASKS)}. Without --metric, each gets its mAP."
        )
    else:
        for task, pair in pairs.items():
            result.metrics[f"map-{task}"] = {"score": metrics.mean_average_precision(*pair)}
    return result


def _columns(sheet: Sheet) -> dict[str, dict[str, int]]:
    """Return the position of each tag's column, by task."""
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
