"""A dataset as the export and scoring commands see it."""

from faceshard.dataset import Dataset

ABAW_FORMATS = ("aff_wild2", "s_aff_wild2", "c_expr_db")


class Stored(Dataset):
    @property
    def label_format(self) -> str:
        return self.recipe["labels"]["format"]

    @property
    def action_units(self) -> list[int]:
        """The action units that the dataset codes."""
        return self.vocabularies.get("action_units", [])

    @property
    def origin(self) -> dict[str, object]:
        return {"dataset": self.location, "version": self.version}
