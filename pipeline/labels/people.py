"""Reading the people file, in which the user says which person in a video the labels are for."""

import re
from pathlib import Path

import numpy as np

from faceshard.pipeline.labels.sources import SIDED, Matcher
from faceshard.pipeline.labels.times import refuse_times
from faceshard.pipeline.tabular import NOTHING, read_sheet, word
from faceshard.workers.annotate.people import RULES, Choice

_VIDEO = ("video", "source", "video_id", "file", "name")
_CHOICE = ("choice", "face", "rule", "strategy", "track", "tracks")
_TRACKS = re.compile(r"(tracks?_?)?\d{1,9}(_\d{1,9})*")


def read_people(path: Path, matcher: Matcher) -> tuple[dict[str, dict[str | None, Choice]], list[str]]:
    """Return each source's choice for each labelled person, and notes. Rows with no choice are skipped."""
    sheet = read_sheet(path, (*_VIDEO, *_CHOICE, "person"))
    videos = sheet.text(sheet.find(*_VIDEO) or "video", required=True).to_pylist()
    texts = sheet.text(sheet.find(*_CHOICE) or "choice").to_pylist()
    sides = sheet.choices(sheet.find("person"), {"left": "left", "right": "right"}).to_pylist()
    people: dict[str, dict[str | None, Choice]] = {}
    unknown = []
    unread = [at for at, name in enumerate(sheet.names) if name not in (*_VIDEO, *_CHOICE, "person")]
    refuse_times(sheet, unread, np.ones(len(sheet), bool), "A choice is for a whole video, so remove it.")
    matcher.survey(path, videos)
    for row, (video, text, person) in enumerate(zip(videos, texts, sides, strict=True)):
        if text is None or text.lower() in NOTHING:
            continue
        rule = word(re.sub(r"^(\d+)[.,]0$", r"\1", text))  # a spreadsheet may save track 3 as 3.0
        choice: Choice = rule
        if _TRACKS.fullmatch(rule) and not re.search(r"-|\d\.\d", text):
            choice = tuple(map(int, re.findall(r"\d+", rule)))
        elif rule not in RULES:
            rules = ", ".join(RULES)
            sheet.fail(row, f"{text[:80]!r} is neither track numbers, as in `3 5`, nor one of {rules}.")
        source = matcher.one(video)
        if source is None and (suffixed := SIDED.fullmatch(video)):
            person, source = suffixed[2].lower(), matcher.one(suffixed[1])
        if source is None:
            unknown.append(video)
        elif people.setdefault(source.name, {}).setdefault(person, choice) != choice:
            sheet.fail(row, f"{video} already has another choice.")
    note = f"{path.name} names {len(unknown):,} videos that are not among the sources"
    return people, [f"{note}, such as {unknown[0]}."] if unknown else []
