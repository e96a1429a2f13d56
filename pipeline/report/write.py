"""Reading the report's sections from a dataset, and rendering them into one HTML file."""

import base64
import hashlib
import json
import os
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from posixpath import basename
from typing import Any

import jinja2

from faceshard import __version__
from faceshard.dataset import Dataset
from faceshard.errors import UsageError
from faceshard.pipeline.cli.summary import size
from faceshard.pipeline.cli.terminal import printable
from faceshard.pipeline.report import labels as label_tables
from faceshard.pipeline.report.clips import CLIP_FACTS, flow_key, read_clips, read_duplicates, read_similar
from faceshard.pipeline.report.crops import Crops, Faces
from faceshard.pipeline.report.findings import Finding, counted, find
from faceshard.pipeline.report.read import Listing
from faceshard.pipeline.report.sources import Sources, read_change
from faceshard.pipeline.report.timelines import STEPS, read_timelines
from faceshard.schemas.recipe import Recipe, flat
from faceshard.store import layout

MOST_BYTES = 9_500_000
_TEMPLATES = Path(__file__).with_name("templates")


def write_report(
    dataset_location: str | os.PathLike[str], out_path: Path, version: int | None = None
) -> list[Finding]:
    """Write the page and return its findings, the gravest first."""
    if out_path.suffix.lower() not in (".html", ".htm") or out_path.is_dir():
        raise UsageError(f"--out {out_path}: give the name of a file that ends in .html.")
    sections = _sections(Dataset(dataset_location, version))
    template = _environment().get_template("page.html")
    # Only the timelines can make the page too large. The last ones matter least, so they go first.
    while len(page := template.render(sections).encode()) > MOST_BYTES and sections["timelines"].rows:
        timelines = sections["timelines"]
        sections["timelines"] = replace(timelines, rows=timelines.rows[: len(timelines.rows) * 4 // 5])
    out_path.parent.mkdir(parents=True, exist_ok=True)
    out_path.write_bytes(page)
    return sections["findings"]


def verdict(findings: list[Finding]) -> str:
    answers = {
        "fix": "Not ready to train on",
        "check": "Ready to train on, with things to check",
        "note": "Ready to train on",
    }
    return answers[findings[0].level if findings else "note"]


def _sections(dataset: Dataset) -> dict[str, Any]:
    manifest, sources = dataset.manifest, Sources(dataset)
    faces = Faces(dataset, sources.table)
    labels = label_tables.Labels(dataset) if "labels" in dataset.tables else None
    change = read_change(dataset, sources.table)
    clips = dataset.columns("clips", CLIP_FACTS)
    splits = label_tables.split_totals(sources.table, faces.table, clips)
    return {
        "name": basename(dataset.location),
        "manifest": manifest,
        "tables": [table for table in dataset.tables if table != "audio"],
        "stored_bytes": sum(part.bytes for part in manifest.parts),
        "recipe": flat(manifest.recipe),
        "defaults": flat(Recipe().stored()),
        "findings": find(manifest, sources, faces, labels, change, splits, _last_run(dataset)),
        "change": change,
        "sources": sources,
        "splits": splits,
        "crops": Crops(faces) if len(faces.table) else None,
        "timelines": read_timelines(faces, sources.table) if "faces" in dataset.tables else Listing([], 0),
        "labels": labels,
        "tags": label_tables.read_tags(sources.table),
        "clips": read_clips(dataset, clips),
        "duplicates": read_duplicates(dataset, sources.table),
        "similar": read_similar(dataset, sources),
    }


def _last_run(dataset: Dataset) -> dict[str, Any]:
    if dataset.version == dataset.versions[-1]:
        with suppress(OSError, ValueError):
            return json.loads(dataset.storage.read(layout.LATEST_RECORD))
    return {}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    style = (_TEMPLATES / "page.css").read_text("utf-8")
    environment.globals.update(
        style=style,
        style_hash=base64.b64encode(hashlib.sha256(style.encode()).digest()).decode(),
        faceshard=__version__,
        verdict=verdict,
        splits_in=label_tables.splits_in,
        flow_key=flow_key,
        BINS=label_tables.BINS,
        STEPS=STEPS,
    )
    environment.filters.update(text=_text, number=_number, counted=counted, size=size)
    environment.filters["setting"] = partial(json.dumps, ensure_ascii=False)
    return environment


def _text(value: object, most: int = 160) -> str:
    """Make a user's text printable. A long one loses its middle, because a path's end says most."""
    text = printable(str(value))
    return text if len(text) <= most else f"{text[: most // 2]}…{text[-most // 2 :]}"


def _number(value: int | None) -> str:
    return "" if value is None else f"{value:,}"
