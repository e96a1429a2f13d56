"""Frames per second and recall beside the usual script, on any folder of videos."""

import tempfile
from collections import Counter
from pathlib import Path

import faceshard
from benchmarks.runs import hardware, parser, run_faceshard, run_peer
from workers.detect.faces import SCORE, overlap


def main() -> None:
    arguments = parser(__doc__)
    arguments.add_argument("videos", type=Path)
    given = arguments.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "dataset")
        ours = run_faceshard([given.videos], out, given.models)
        sources = faceshard.open(out).table("sources").sort_by([("frames", "descending")]).to_pylist()
        # Longest first, which is the peer's best order.
        paths = {row["source"]: given.videos.absolute() / row["source"] for row in sources if row["frames"]}
        peer = run_peer(paths, out, given.models)

    print(f"\n{len(paths)} videos on {hardware()}")
    print(f"{'':10}{'frames':>9}{'start-up s':>12}{'work s':>9}{'frames/s':>10}{'busy ms/frame':>15}")
    for name, run in (("peer", peer), ("faceshard", ours)):
        speeds = f"{run.frames / run.work:10.1f}{1000 * run.busy / run.frames:15.2f}"
        print(f"{name:10}{run.frames:9,}{run.startup:12.1f}{run.work:9.1f}{speeds}")
    print(f"Speed: {(ours.frames / ours.work) / (peer.frames / peer.work):.1f}x by the clock, ", end="")
    print(f"{(ours.frames / ours.busy) / (peer.frames / peer.busy):.1f}x by busy time")
    stages = ours.details["stage_seconds"].items()
    print("Stages:", ", ".join(f"{name} {seconds / ours.busy:.0%}" for name, seconds in stages))

    sure = [(key, face) for key, faces in peer.faces.items() for face in faces if face[SCORE] > 0.9]
    missed = Counter(
        key[0] for key, face in sure if not any(overlap(face, found) > 0.5 for found in ours.faces[key])
    )
    if sure:
        share = 1 - missed.total() / len(sure)
        print(f"Recall: {share:.2%} of the {len(sure):,} faces that the peer scores above 0.9")
    for name, count in missed.most_common():
        print(f"  missed {count} in {name}")
    for row in sources:
        if row["frames"] and (theirs := peer.details[row["source"]]["frames"]) != row["frames"]:
            print(f"  the peer read {theirs:,} of the {row['frames']:,} frames of {row['source']}")


if __name__ == "__main__":
    main()
