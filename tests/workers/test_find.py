"""The real detector, on real video and on scenes whose faces are known."""

from dataclasses import replace
from itertools import combinations

import cv2
import numpy as np
import onnxruntime as ort
import pytest

from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode import limits
from faceshard.workers.decode.photo import Photo
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.decode.video import Video
from faceshard.workers.detect.doubts import discount_lookalikes, without_parts
from faceshard.workers.detect.faces import LANDMARKS, SCORE, SEARCH_SCORE, assemble, overlap, side
from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.upright import _is_promising
from faceshard.workers.inference.runtime import CPU, CUDA
from faceshard.workers.track.find import find_faces
from faceshard.workers.track.link import link_tracks, number_faces
from tests import assets
from tests.media import scene

SMALL = (480, 270)


class Scenes:
    def __init__(self, pictures):
        self.pictures = pictures

    def frames(self):
        return (Frame(n, n / 25, Picture.of(pixels)) for n, pixels in enumerate(self.pictures))


def run(source, detector, **settings):
    recipe = Recipe(detector=settings)
    found = find_faces(source.frames(), detector, recipe.detector)
    return list(number_faces(found) if isinstance(source, Photo) else link_tracks(found, recipe.tracks))


def tracks(frames):
    return [list(each.tracks) for each in frames]


def real(name, detector, **settings):
    with (assets.MEDIA / name).open("rb") as file:
        return run((Photo if name.endswith(".jpg") else Video)(file), detector, **settings)


def test_fast_path_finds_what_searching_every_frame_finds(detector, detections):
    fast = real("single_face.mp4", detector)
    searches = sum(shape == (384, 640, 3) for shape in detections)
    slow = real("single_face.mp4", detector, search="every_frame")
    assert searches < 12
    assert sum(shape == (384, 640, 3) for shape in detections) == searches + 72
    assert tracks(fast) == tracks(slow) == [[0]] * 72
    for a, b in ((x.faces[0], y.faces[0]) for x, y in zip(fast, slow, strict=True)):
        assert np.abs(a[LANDMARKS] - b[LANDMARKS]).mean() < 0.015 * side(b)


def test_a_real_cut_to_a_title_card(detector):
    assert tracks(real("face_then_none.mov", detector)) == [[0]] * 72 + [[]] * 97


def test_a_hand_over_the_face_does_not_break_its_track(detector):
    assert tracks(real("expressions.mp4", detector)) == [[0]] * 472


def test_photos(detector):
    (group,) = real("six_faces.jpg", detector)
    assert list(group.tracks) == list(range(6))
    assert tracks(real("mountain.jpg", detector)) == [[]]


def test_landmarks_land_on_the_eyes(detector):
    (frame,) = run(Scenes([scene((512, 430), (265, 215, 230))]), detector)
    eyes = frame.faces[0][LANDMARKS].reshape(5, 2)[:2]
    assert eyes == pytest.approx(np.array([(222, 190), (306, 187)]), abs=7)


@pytest.mark.parametrize(
    ("size", "height"),
    [((1920, 1080), 24), ((1920, 1080), 40), ((1920, 1080), 1300), ((480, 640), 800), ((400, 400), 480)],
)
def test_small_faces_and_close_ups(detector, size, height):
    x, y = (1310, 400) if height < 100 else np.divide(size, 2)
    frames = run(Scenes([scene(size, (x + n, y, height)) for n in range(6)]), detector)
    assert tracks(frames) == [[0]] * 6
    assert frames[0].faces[0][8:10] == pytest.approx((x, y + 0.05 * height), abs=0.15 * height)


def test_a_face_is_found_from_the_frame_where_it_appears_to_where_it_goes(detector):
    visit = range(13, 21)
    pictures = [scene(SMALL, (100, 130, 80), *[(370, 130, 60)] * (n in visit)) for n in range(40)]
    assert tracks(run(Scenes(pictures), detector)) == [[0, 1] if n in visit else [0] for n in range(40)]


def test_quick_motion_and_roll_keep_one_track(detector):
    pictures = [scene(SMALL, (240 + 130 * np.sin(n / 5), 135, 90, 35 * np.sin(n / 4))) for n in range(50)]
    assert tracks(run(Scenes(pictures), detector)) == [[0]] * 50


@pytest.mark.parametrize("search", ["sparse", "every_frame"])
def test_a_track_ends_at_a_cut_even_if_the_next_face_is_in_the_same_place(detector, search):
    first = scene(SMALL, (240, 135, 160))
    second = first_picture("single_face.mp4").resized(SMALL)
    frames = run(Scenes([first] * 9 + [second] * 7), detector, search=search)
    assert overlap(frames[8].faces[0], frames[9].faces[0]) > 0.5
    assert tracks(frames) == [[0]] * 9 + [[1]] * 7


def first_picture(name):
    with (assets.MEDIA / name).open("rb") as file:
        return Picture.of(next(Video(file).frames()).picture.resized((640, 360)))


@pytest.mark.parametrize("frames", [1, 8])
@pytest.mark.parametrize("degrees", [90, 135, 180, 225, 270])
def test_a_turned_face_has_its_landmarks_turned(detector, degrees, frames):
    upright = first_picture("expressions.mp4")
    points = run(Scenes([upright.resized(upright.size)]), detector)[0].faces[0][LANDMARKS].reshape(5, 2)
    matrix = cv2.getRotationMatrix2D((320, 180), degrees, 0.5) - [[0, 0, 160], [0, 0, 20]]
    found = run(Scenes([upright.warp(matrix, 320, smooth=True)] * frames), detector)
    assert tracks(found) == [[0]] * frames
    expected = np.c_[points, np.ones(5)] @ matrix.T
    for (face,) in (each.faces for each in found):
        assert np.linalg.norm(face[LANDMARKS].reshape(5, 2) - expected, axis=1).mean() < 0.06 * side(face)


def boxed(box, score):
    face = assemble(np.array([box], float), None, np.array([score]))[0]
    face[SEARCH_SCORE] = score
    return face


@pytest.mark.parametrize(
    ("box", "score", "is_kept"),
    [
        ((95, 90, 165, 165), 0.98, False),  # the upper half of the same face
        ((120, 130, 145, 155), 0.7, False),  # its eye
        ((120, 170, 145, 200), 0.98, True),  # a small face in front of it
        ((100, 150, 160, 225), 0.9995, True),  # a child in front of it
        ((170, 100, 270, 220), 0.8, True),  # someone half behind it
    ],
)
def test_a_part_of_a_face_is_no_second_face(box, score, is_kept):
    faces = np.array([boxed((100, 100, 200, 220), 0.9999), boxed(box, score)])
    assert without_parts(faces).tolist() == faces[: 1 + is_kept].tolist()


@pytest.mark.parametrize(
    ("left", "searched", "is_kept"), [(45, 0.995, True), (45, 0.98, False), (70, 0.995, False)]
)
def test_a_profile_against_another_cheek_stays_if_a_search_is_sure(left, searched, is_kept):
    faces = np.array([boxed((100, 100, 200, 220), 0.9999), boxed((left, 100, left + 100, 220), 0.998)])
    faces[1, LANDMARKS][::2], faces[1, SEARCH_SCORE] = left + 75, searched
    assert len(without_parts(faces)) == 1 + is_kept


def test_a_small_face_in_front_of_a_large_one_is_found(detector):
    picture = scene((640, 480), (320, 220, 400))
    picture[290:370, 190:260] = scene((70, 80), (35, 40, 56))
    assert tracks(run(Scenes([picture] * 4), detector)) == [[0, 1]] * 4


@pytest.mark.parametrize(
    ("box", "score", "light", "counts"),
    [
        ((50, 50, 120, 130), 0.95, 1, False),
        ((50, 50, 120, 130), 0.98, 1, True),
        ((50, 50, 120, 130), 0.95, 0.15, True),
        ((70, 70, 95, 100), 0.95, 1, True),
        ((-10, 50, 120, 130), 0.95, 1, True),
    ],
    ids=["in plain view", "sure", "dark", "small", "cut off"],
)
def test_a_low_score_vouches_for_a_track_only_if_it_has_a_reason(box, score, light, counts):
    faces = boxed(box, score)[None]
    discount_lookalikes(Picture.of(cv2.convertScaleAbs(scene((200, 200), (85, 90, 80)), alpha=light)), faces)
    assert faces[0, SEARCH_SCORE] == (score if counts else -score)


def test_batches_of_fixed_shape_give_the_cpus_results(model, unrounded, monkeypatch):
    pictures = Scenes([scene(SMALL, (100 + n, 130, 80), (370, 130 + n, 60)) for n in range(30)])
    expected = run(pictures, unrounded)
    fed_as_a_gpu = load_detector(model, replace(CUDA, name=CPU.name, options={}))
    shapes, real_run = set(), ort.InferenceSession.run

    def recorded(session, names, inputs):
        shapes.update(batch.shape for batch in inputs.values())
        return real_run(session, names, inputs)

    monkeypatch.setattr(ort.InferenceSession, "run", recorded)
    batched = run(pictures, fed_as_a_gpu)
    assert max(shape[0] for shape in shapes) == 8
    assert {shape[0] for shape in shapes} <= set(CUDA.batch_sizes)
    assert tracks(batched) == tracks(expected) == [[0, 1]] * 30
    for a, b in zip(batched, expected, strict=True):
        assert a.faces == pytest.approx(b.faces, abs=0.05)  # the CPU's own kernels round differently

    monkeypatch.setattr("faceshard.workers.detect.retinaface.is_mobilenet", lambda _: False)
    for a, b in zip(batched, run(pictures, load_detector(model, CPU)), strict=True):
        assert a.faces == pytest.approx(b.faces, abs=0.01)


def test_the_edited_graph_agrees_with_the_published_one(weights, unrounded):
    pixels = scene((192, 192), (96, 96, 160))
    planar = (pixels - np.float32([104, 117, 123])).transpose(2, 0, 1)[None]
    scores = ort.InferenceSession(weights, providers=[CPU.name]).run(None, {"input": planar})[1]
    whole, coarse = (unrounded.detect([pixels], small_faces=each)[0][0] for each in (True, False))
    assert whole[SCORE] == pytest.approx(scores[0, :, 1].max(), abs=1e-5)
    assert coarse == pytest.approx(whole, abs=1e-3)


def test_a_face_on_a_tile_boundary_is_found_once(detector):
    faces = [(x, 540, 26) for x in range(520, 780, 64)]
    frame, *_ = run(Scenes([scene((1920, 1080), *faces)] * 3), detector)
    assert len(frame.faces) == len(faces)
    assert all(overlap(a, b) == 0 for a, b in combinations(frame.faces, 2))


def test_a_crowd_past_the_limit_is_refused(detector):
    crowd = np.tile(
        cv2.resize(scene((72, 80), (36, 40, 64)), (36, 40), interpolation=cv2.INTER_AREA), (40, 60, 1)
    )
    with pytest.raises(limits.BadSource, match="faces in one frame is past the limit of 2,000"):
        run(Scenes([crowd]), detector)


@pytest.mark.parametrize(
    ("glance", "known", "is_followed"),
    [(0.9, 0.999, False), (0.99, 0.999, True), (0.65, 0.96, True), (0.5, 0.6, False)],
)
def test_a_glance_from_the_side_is_followed_only_if_it_rivals_the_upright_look(glance, known, is_followed):
    upright, turned = (boxed((0, 0, 100, 120), score) for score in (known, glance))
    turned[LANDMARKS] = 100 - turned[LANDMARKS]
    assert _is_promising(turned, upright) == is_followed
