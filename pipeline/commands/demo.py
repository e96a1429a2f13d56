"""`faceshard demo`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

from pipeline import build as building
from pipeline.commands.options import ModelsOption, print_lines
from pipeline.summary import build_summary, plan_summary
from pipeline.weights import WeightsUnavailableError

app = typer.Typer()


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where the videos and the dataset go.")] = Path(
        "faceshard-demo"
    ),
    models: ModelsOption = None,
) -> None:
    """Make three short videos and build a dataset from them."""
    from pipeline.demo import make_videos, write_sheet

    videos, dataset, sheet = make_videos(out), out / "dataset", out / "faces.png"
    print(f"The demo's videos are in {videos}", flush=True)
    request = building.Request([str(videos)], str(dataset), models=models)
    try:
        report = building.build(request)
    except WeightsUnavailableError as error:
        if models:
            raise
        print_lines([f"\nNo faces were detected, because the detector's weights are missing.\n{error}"])
        print("Then run `make demo MODELS=DIR` or `faceshard demo --models DIR`.\n")
        print_lines(plan_summary(*building.dry_run(request)))
        return
    print_lines(build_summary(report))
    write_sheet(dataset, sheet)
    print(f"\nLook at {sheet}: a row for each track, aligned on the left and cropped on the right.")
    print(f"The Parquet tables are in {dataset}; `faceshard info {dataset}` describes them.")
