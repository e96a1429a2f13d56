"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from faceshard.pipeline.execute.executor import Device

DatasetArgument = Annotated[str, Argument(metavar="DATASET", help="A folder or an s3:// prefix.")]
VersionOption = Annotated[int | None, Option(min=1, metavar="N", help="Another version than the latest.")]
DryRunOption = Annotated[bool, Option("--dry-run", help="Show what would happen, and change nothing.")]
ModelsOption = Annotated[
    Path | None,
    Option(envvar="FACESHARD_MODELS", metavar="DIR", help="Take the weights from here, not from the hub."),
]
RecipeOption = Annotated[
    str,
    Option(
        envvar="FACESHARD_RECIPE",
        metavar="NAME|FILE",
        help="The settings that shape the output. See `faceshard recipes`.",
    ),
]
SettingsOption = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change one key, as in faces.size=96 or faces.size=default."),
]
LabelsOption = Annotated[
    list[str] | None, Option(metavar="PATH", help="A file or folder of labels. Repeat it to join several.")
]
DeviceOption = Annotated[Device, Option(case_sensitive=False, help="cuda fails without a usable GPU.")]
