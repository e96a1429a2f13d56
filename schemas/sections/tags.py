"""How scene, object and action tags are cleaned."""

from faceshard.schemas.sections.base import Int, Section, setting


class TagRecipe(Section):
    map: str | None = setting(
        None, "[A file](tags.md#the-map) of synonyms, merges, splits and deletions", path=True
    )
    min_raw_count: Int = setting(1, "Tags on fewer videos are dropped, unless the map names them", ge=1)
    min_count: Int = setting(1, "Labels on fewer videos, after the map, are dropped", ge=1)
