"""How near-duplicate videos are found."""

from faceshard.schemas.sections.base import Float, Int, Paths, Section, setting


class DedupRecipe(Section):
    enabled: bool = setting(False, "Give no clip to a near-duplicate of another video")
    frames: Int = setting(
        8, "How many evenly spaced frames of a video have their features averaged", ge=1, le=64
    )
    threshold: Float = setting(
        0.94,
        "[The cosine](duplicates.md#how-videos-are-compared) from which two videos are compared over time",
        gt=0,
        le=1,
    )
    reference: Paths = setting((), "Folders of videos whose duplicates are left out too", path=True)
