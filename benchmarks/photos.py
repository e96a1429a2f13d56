"""Build two archives of small photos, and measure the cost per photo, the shards and the driver's memory."""

import tempfile
from pathlib import Path

import cv2

import faceshard
from benchmarks.runs import build_command, hardware, latest_record, parser, run_measured
from faceshard.pipeline.demo.portrait import read_portrait


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("--photos", type=int, default=50_000)
    given = arguments.parse_args()
    portrait = cv2.resize(read_portrait(given.models), (128, 150), interpolation=cv2.INTER_AREA)
    lines, costs = [], []
    with tempfile.TemporaryDirectory() as scratch:
        for count in (given.photos // 10, given.photos):
            sources, out = Path(scratch, f"photos{count}"), Path(scratch, f"dataset{count}")
            for number in range(count):
                path = sources / f"{number // 1000}/{number}.jpg"
                path.parent.mkdir(parents=True, exist_ok=True)
                top, left = divmod(number % 400, 20)
                cv2.imwrite(str(path), portrait[top : top + 96, left : left + 96])
            _, memory = run_measured(build_command([sources], out, given.models))
            record, dataset = latest_record(out), faceshard.open(out)
            costs.append(1000 * record["seconds"]["work"] / count)
            lines.append(
                f"{count:,} photos: {costs[-1]:.2f} ms each, {record['faces']:,} faces in "
                f"{len(dataset.files('faces'))} shards, driver {memory / 1e6:.0f} MB"
            )
    print(f"\n{hardware()}", *lines, f"Cost per photo: {costs[1] / costs[0]:.2f}x", sep="\n")


if __name__ == "__main__":
    main()
