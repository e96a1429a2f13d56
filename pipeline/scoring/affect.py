"""Scoring valence, arousal, expressions and action units against the `labels` table."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from faceshard.errors import UsageError
from faceshard.metrics import Floats
from faceshard.pipeline.export.annotations import pictures
from faceshard.pipeline.export.places import Places
from faceshard.pipeline.export.stored import Stored
from faceshard.pipeline.labels.values import EXPRESSION_NAMES
from faceshard.pipeline.scoring.fill import filled, people
from faceshard.pipeline.scoring.match import Match
from faceshard.pipeline.scoring.predictions import Predictions, read_predictions
from faceshard.pipeline.scoring.request import Flags, Request, Result
from faceshard.pipeline.scoring.sets import SETS, USUAL_UNITS, Scope, Scored
from faceshard.pipeline.scoring.template import AFFECT
from faceshard.pipeline.tabular.sheet import word
from faceshard.schemas.tables import TASK_SPLITS

_IDENTITY = ("key", "source", "frame", "person", "track", "face_found", *TASK_SPLITS)


def score_affect(stored: Stored, request: Request) -> Result:
    predictions = read_predictions(request.path, stored)
    units = [f"au{unit}" for unit in stored.action_units]
    labels = stored.columns("labels", [*_IDENTITY, *AFFECT, "expression", *units])
    scope = _scope(stored, request, labels, predictions.classes)
    metrics = request.metrics or scope.defaults(stored.label_format, predictions.values)
    columns = _columns(scope, metrics, labels, predictions)
    match = Match(predictions.sheet, labels, partial(_exported, stored, labels))

    def known(column: str, split: str) -> Flags:
        here = split == "all" or pc.equal(labels[f"split_{_task(column)}"], split).fill_null(False).to_numpy()
        return labels[column].is_valid().to_numpy() & here

    def labelled(split: str) -> Flags:
        return np.logical_or.reduce([known(column, split) for column in columns])

    result = Result(request.choose_split(match, labels, labelled), unused=match.unused)
    counted = np.ones(len(labels), bool)
    if request.skip_absent:
        counted = labels["source"].is_valid().to_numpy()
    rows = np.flatnonzero(labelled(result.split) & counted)
    match.check_distinct(labels, rows)
    result.skipped = int(labelled(result.split).sum()) - len(rows)
    chosen = labels.take(rows)
    faceless, any_filled = ~chosen["face_found"].to_numpy(), np.zeros(len(rows), bool)
    scored = Scored(scope, {}, {})
    for column in columns:
        truth = np.where(known(column, result.split)[rows], _values(chosen, column, scope), np.nan)
        if column == "expression" and request.classes:
            others = ~np.isnan(truth) & ~np.isin(
                truth, [scope.every_class.index(name) for name in scope.classes]
            )
            truth[others], result.skipped = np.nan, result.skipped + int(others.sum())
        guess = match.take(column, predictions.values[column], rows)
        missing = ~np.isnan(truth) & np.isnan(guess)
        if (missing & ~(faceless & request.fill)).any():
            match.check_filled(column, rows[missing & ~faceless])
            request.refuse_missing(column, result.split, chosen, missing, faceless, "no face")
        if missing.any():
            constant = scope.every_class.index(scope.classes[0]) if column == "expression" else 0
            guess, _ = filled(guess, people(chosen), chosen["frame"].fill_null(0).to_numpy(), constant)
        any_filled |= missing
        scored.truth[column], scored.guess[column] = truth, guess
        count = int((~np.isnan(truth)).sum())
        result.labels[_task(column)] = max(result.labels.get(_task(column), 0), count)
    result.filled = int(any_filled.sum())
    # A task's own split may leave it nothing here. The default is then the other tasks, each alone.
    if (empty := [task for task, count in result.labels.items() if not count]) and not request.metrics:
        kept = [column for column in columns if _task(column) not in empty]
        metrics = scope.defaults(stored.label_format, kept)
    elif empty:
        raise UsageError(f"No {empty[0]} label is in {result.split}. Choose another --metric or --split.")
    result.metrics = {name: SETS[name](scored) for name in metrics}
    return result


def _task(column: str) -> str:
    return "va" if column in AFFECT else "expression" if column == "expression" else "au"


def _values(labels: pa.Table, column: str, scope: Scope) -> Floats:
    cells = labels[column]
    cells = pc.index_in(cells, pa.array(scope.every_class)) if column == "expression" else cells
    return cells.cast(pa.float64()).to_numpy()


def _exported(stored: Stored, labels: pa.Table) -> pa.ChunkedArray:
    """The name of each label's face in an export or, if it has none, the name that it would have."""
    places = Places(stored)
    faces = pa.concat_tables(map(places.faces, stored.manifest.parts))
    theirs, ours = (
        pc.binary_join_element_wise(
            *(side[name].cast(pa.string()) for name in ("source", "frame", "track")), "/"
        )
        for side in (faces, labels)
    )
    names = pictures(faces["folder"], faces["number"])
    spare = pictures(*places.of_labels(labels))
    spare = pc.if_else(pc.is_in(spare, names), None, spare)
    return pc.coalesce(names.take(pc.index_in(ours, theirs)), spare)


def _scope(stored: Stored, request: Request, labels: pa.Table, every_class: Sequence[str]) -> Scope:
    has = [name for name in labels.column_names if labels[name].null_count < len(labels)]
    own = list(stored.vocabularies.get("expressions", {}).values()) * ("expression" in has)
    classes = list(dict.fromkeys(EXPRESSION_NAMES.get(name, name) for name in map(word, request.classes)))
    if strange := [name for name in classes if name not in own]:
        raise UsageError(f"--classes: the dataset has no {strange[0]}. It has {', '.join(own) or 'none'}.")
    coded = [unit for unit in stored.action_units if f"au{unit}" in has]
    usual = [unit for unit in coded if unit in USUAL_UNITS.get(stored.label_format, ())]
    units = sorted(set(request.units)) or usual or coded
    return Scope([name for name in AFFECT if name in has], classes or own, every_class, units)


def _columns(scope: Scope, metrics: list[str], labels: pa.Table, predictions: Predictions) -> list[str]:
    """Those that the metrics need, once it is clear that both sides have them."""
    has = {name for name in labels.column_names if labels[name].null_count < len(labels)}
    if not metrics:
        theirs = ", ".join(name for name in labels.column_names if name in has - set(_IDENTITY))
        if not theirs:
            raise UsageError(
                "Every label of this dataset is unknown. For a test set, use faceshard submission."
            )
        predictions.sheet.fail(
            None, f"it predicts {', '.join(predictions.values)}, but the labels are {theirs}."
        )
    for metric in metrics:
        for column in scope.columns(metric) or ["such"]:
            if column not in has:
                raise UsageError(f"The dataset has no {column} labels, which {metric} needs.")
            if column not in predictions.values:
                advice = " --units chooses fewer." * (_task(column) == "au")
                predictions.sheet.fail(None, f"there is no column {column}, which {metric} needs.{advice}")
    return list(dict.fromkeys(column for metric in metrics for column in scope.columns(metric)))
