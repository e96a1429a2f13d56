"""The people file: whose labels they are, for the videos where the default is wrong."""

import re
from pathlib import Path

from faceshard.pipeline.labels.sources import SIDED, Matcher
from faceshard.pipeline.tabular.sheet import word
from faceshard.pipeline.tabular.text import read_sheet
from faceshard.workers.annotate.people import RULES, Choice

_VIDEO = ("video", "source", "video_id", "file", "name")
_CHOICE = ("choice", "face", "rule", "strategy", "track", "tracks")
_TRACKS = re.compile(r"(tracks?_?)?\d{1,9}(_\d{1,9})*")


def read_people(path: Path, matcher: Matcher) -> tuple[dict[str, dict[str | None, Choice]], list[str]]:
    """Each source's choices by labelled person, and notes. A row with no choice leaves the default."""
    sheet = read_sheet(path, (*_VIDEO, *_CHOICE, "person"))
    videos = sheet.text(sheet.find(*_VIDEO) or "video", required=True).to_pylist()
    texts = sheet.text(sheet.find(*_CHOICE) or "choice").to_pylist()
    sides = (
        sheet.choices("person", {"left": "left", "right": "right"}).to_pylist()
        if sheet.find("person")
        else None
    )
    people: dict[str, dict[str | None, Choice]] = {}
    unknown = []
    for row, (video, text) in enumerate(zip(videos, texts, strict=True)):
        if text is None:
            continue
        choice: Choice = word(re.sub(r"^(\d+)[.,]0$", r"\1", text))  # as a spreadsheet may save a number
        assert isinstance(choice, str)
        if _TRACKS.fullmatch(choice) and not re.search(r"-|\d\.\d", text):
            choice = tuple(map(int, re.findall(r"\d+", choice)))
        elif choice not in RULES:
            sheet.fail(
                row, f"{text[:80]!r} is neither track numbers, as in `3 5`, nor one of {', '.join(RULES)}."
            )
        person, source = sides[row] if sides else None, matcher.one(video)
        if source is None and (suffixed := SIDED.fullmatch(video)):
            person, source = suffixed[2].lower(), matcher.one(suffixed[1])
        if source is None:
            unknown.append(video)
        elif people.setdefault(source.name, {}).setdefault(person, choice) != choice:
            sheet.fail(row, f"{video} already has another choice.")
    notes = (
        [f"{path.name} names {len(unknown):,} videos that are not among the sources, such as {unknown[0]}."]
        if unknown
        else []
    )
    return people, notes
