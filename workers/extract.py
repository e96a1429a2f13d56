"""A source's path, from its frames to its rows. `schemas/steps.py` declares the steps named here."""

from collections import deque
from collections.abc import Collection, Iterator
from functools import partial
from itertools import chain, groupby, islice

from faceshard.schemas.recipe import Recipe
from faceshard.schemas.steps import running
from faceshard.workers.clips.cut import cut_face_windows, cut_windows
from faceshard.workers.clips.picks import Features, RandomClip
from faceshard.workers.clips.rows import ClipWriter, write_sound
from faceshard.workers.clips.signer import Signer
from faceshard.workers.decode.media import Reading
from faceshard.workers.decode.partial import open_reading
from faceshard.workers.decode.source import Source, content_of
from faceshard.workers.faces.align import crop_faces
from faceshard.workers.faces.known import in_frames, ready_made_faces
from faceshard.workers.features.mesh import fit_meshes
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.models import Models
from faceshard.workers.people.recognise import recognise_tracks
from faceshard.workers.shards.rows import SourceRows
from faceshard.workers.tasks.messages import Embedded
from faceshard.workers.tasks.meter import Meter
from faceshard.workers.track.find import Sighting, find_faces
from faceshard.workers.track.link import link_tracks, number_faces
from faceshard.workers.track.smooth import smooth_tracks

_BURST_FRAMES = 32


def run_steps(
    steps: Collection[str],
    reading: Reading,
    known: Iterator[Sighting] | None,
    models: Models,
    rows: SourceRows,
) -> None:
    deque(step_through(steps, reading, known, models, rows), maxlen=0)


def step_through(
    steps: Collection[str],
    reading: Reading,
    known: Iterator[Sighting] | None,
    models: Models,
    rows: SourceRows,
) -> Iterator[Sighting]:
    """Run some of the recipe's steps on one source, in a single pass, and yield each finished frame.

    The frames come from `reading`, which covers a whole source or one segment of it. The faces come
    from the detector unless they are `known`: stored earlier, given with labels, or found in segments.
    """
    recipe, meter, status = reading.recipe, reading.meter, rows.status
    every_step, moves = running(recipe, status.source.kind), status.source.kind != "photo"
    mode, sieve = recipe.clips.mode if moves else "none", reading.sieve
    clips = ClipWriter(rows, reading, steps)

    # Both pick their frames even when their step is not run, so that exactly the same are decoded.
    random = RandomClip(recipe, status.sha256 or "", steps, meter) if mode == "random" else None
    embedder = models.embedder if "embed" in steps else None
    features = Features(recipe.dedup.frames, embedder, meter) if "embed" in every_step else None
    frames = reading.frames(
        [pick for pick in (random, features) if pick],
        only_picks=mode == "random" and "detect" not in every_step,
        ahead=moves and models.on_device,
    )
    signer = Signer()
    if "embed" in steps:
        frames = meter.timed("embed", signer.watch(frames, sieve.played))
    if mode == "windows" and "cut" in steps:
        stretches = groupby(frames, lambda frame: sieve.stretch_of(frame.time))
        frames = chain.from_iterable(
            cut_windows(some, recipe, steps, clips.write, meter) for _, some in stretches
        )
    frames = reading.for_faces(frames)

    if known is not None:
        faces = in_frames(known, frames) if "decode" in steps else known
    elif "detect" in steps:
        assert models.detector
        detector = models.detector if moves else models.detector.for_photos()
        blocks = groupby(frames, lambda frame: sieve.block_of(frame.time))
        found = (find_faces(some, detector, recipe.detector, patches=moves) for _, some in blocks)
        faces = meter.timed("detect", chain.from_iterable(found))
    elif "store" in steps:
        faces = ready_made_faces(frames, reading)
    else:
        faces = (Sighting(frame) for frame in frames)

    if "mesh" in steps:
        assert models.mesh
        refine = recipe.faces.landmarks == "mesh" and not status.source.given
        faces = meter.timed("mesh", fit_meshes(faces, models.mesh, recipe.mesh_column, refine=refine))
    early = crops_early(steps, recipe)
    if early:
        faces = _in_bursts(meter.timed("crop", crop_faces(faces, recipe.faces)))
    if "detect" in steps and moves:
        faces = rows.with_detections(faces)
    if "track" in steps:
        faces = (
            meter.timed("track", link_tracks(faces, recipe.tracks, sieve)) if moves else number_faces(faces)
        )
        faces = _in_bursts(faces) if early else faces
    if "recognise" in steps:
        assert models.recogniser
        faces = meter.timed(
            "recognise", recognise_tracks(faces, models.recogniser, recipe, partial(rows.add, "looks"))
        )
    if "smooth" in steps:
        faces = meter.timed("track", smooth_tracks(faces, recipe.faces.smooth_seconds))
    if mode == "faces" and "cut" in steps:
        faces = cut_face_windows(faces, recipe, steps, clips.write, meter)
    if "crop" in steps and not early:
        faces = meter.timed("crop", crop_faces(faces, recipe.faces))
    for sighting in faces:
        if "crop" in steps or "store" in steps:
            rows.add_faces(sighting, recipe.pictures_written)
        yield sighting

    if random and "cut" in steps:
        clips.write(random.clip(), None)
    if features and "embed" in steps:
        content = content_of(status.sha256 or "", status.source.stretches)
        rows.add("embeddings", {"sha256": content, "features": features.features()})
    if signature := signer.signature():
        rows.add("signatures", signature._asdict())
    if "sound" in steps:
        write_sound(rows, reading)


def crops_early(steps: Collection[str], recipe: Recipe) -> bool:
    """Return whether faces can be cropped before linking, so that no pixels wait on a doubtful track."""
    needs_pixels = "smooth" in steps or ("recognise" in steps and not recipe.faces.serve_recogniser)
    return "crop" in steps and not needs_pixels


def _in_bursts(sightings: Iterator[Sighting]) -> Iterator[Sighting]:
    """Let the steps before run for many frames at a time, which keeps their code in the processor's cache.

    The sightings must have given up their pixels.
    """
    while burst := list(islice(sightings, _BURST_FRAMES)):
        yield from burst


def embed_whole(source: Source, recipe: Recipe, embedder: Embedder, meter: Meter) -> Embedded:
    """Return what the embed step gives for a video when every listed frame is decoded."""
    features, signer = Features(recipe.dedup.frames, embedder, meter), Signer()
    with open_reading(source, recipe, meter, may_seek=False) as reading:
        deque(signer.watch(reading.frames([features]), reading.sieve.played), maxlen=0)
    source.check_unchanged()
    signature = signer.signature()
    assert signature
    return Embedded(features.features(), signature)
