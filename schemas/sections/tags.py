"""How scene, object and action tags are cleaned."""

from schemas.sections.base import Int, Section, setting


class TagRecipe(Section):
    map: str | None = setting(None, "A file of synonyms, merges, splits and deletions", path=True)
    min_count: Int = setting(1, "Labels on fewer videos are dropped", ge=1)
