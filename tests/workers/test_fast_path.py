"""The fast path: what it may skip, and what it must never get wrong."""

import cv2
import numpy as np
import pytest

from faceshard.schemas.recipe import Recipe
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.detect.faces import LANDMARKS, SCORE, assemble
from faceshard.workers.detect.views import close_views, views_of
from faceshard.workers.track.carry import bridged, carried
from faceshard.workers.track.find import find_faces
from faceshard.workers.track.link import link_tracks
from faceshard.workers.track.unseen import Unseen
from tests import assets
from tests.media import scene

SIZE = (320, 240)
STILL = scene(SIZE, (160, 120, 150))


def found(pictures, detector, **settings):
    recipe = Recipe(detector=settings)
    frames = (Frame(n, n / 25, Picture.of(pixels)) for n, pixels in enumerate(pictures))
    return [each.faces for each in link_tracks(find_faces(frames, detector, recipe.detector), recipe.tracks)]


def points(faces):
    return np.array([face[LANDMARKS].reshape(5, 2) for face in faces])


def errors(faces, truth):
    """Return each point's distance from the truth, over the distance between the eyes."""
    return (
        np.linalg.norm(points(faces) - truth, axis=-1)
        / np.linalg.norm(truth[..., 0, :] - truth[..., 1, :], axis=-1)[..., None]
    )


@pytest.fixture(scope="module")
def face(detector):
    return found([STILL] * 2, detector)[0][0]


@pytest.fixture(scope="module")
def landscape():
    return cv2.resize(
        cv2.imread(str(assets.MEDIA / "mountain.jpg")), (1600, 900), interpolation=cv2.INTER_AREA
    )


def bent(moves):
    """Return the still picture in which each (place, shift, reach) has moved the pixels around that place."""
    grid = np.dstack(np.meshgrid(*map(np.arange, SIZE))).astype(np.float32)
    origins = grid.copy()
    for place, shift, reach in moves:
        weights = np.exp(-((((grid - place - shift) ** 2).sum(axis=2, keepdims=True) / reach**2) ** 2))
        origins -= (weights * shift).astype(np.float32)
    return cv2.remap(STILL, origins, None, cv2.INTER_LINEAR)


def with_hand(x):
    pixels = STILL.copy()
    skin = STILL[120:135, 135:145].mean(axis=(0, 1))
    for finger in range(4):
        for width, shade in ((14, 0.7), (10, 1.05)):
            cv2.line(
                pixels, (x + 13 * finger, 240), (x + 13 * finger + 6, 125), (skin * shade).tolist(), width
            )
    return pixels


def test_a_calm_face_costs_a_window_in_ten_frames_and_no_more_searches(detector, detections):
    windows, pixels = [], []
    for x in (150, 151, 152):  # in some places a piece of the face is followed too, until it is dropped
        detections.clear()
        faces = found([scene(SIZE, (x + n / 3, 120, 110)) for n in range(50)], detector)
        assert [len(each) for each in faces] == [1] * 50
        assert detections.count((480, 640, 3)) == 1
        windows.append(detections.count((192, 160, 3)))
        pixels.append(sum(height * width for height, width, _ in detections))
    assert 6 <= np.median(windows) <= 8
    assert np.median(pixels) < 2.5 * 480 * 640


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize(("size", "pan"), [((640, 360), 0), ((640, 360), 5), ((1280, 720), 0)])
def test_a_face_in_a_small_inset_for_five_frames_is_found_in_all_five(detector, landscape, size, pan, seed):
    random = np.random.default_rng(seed)
    first, height = 1 + seed, int(random.integers(32, 60))
    x, y = random.integers(0, np.subtract(size, 80))
    pictures = [landscape[: size[1], pan * n : pan * n + size[0]].copy() for n in range(12)]
    for pixels in pictures[first : first + 5]:
        pixels[y : y + 72, x : x + 64] = scene((64, 72), (32, 36, height))
    assert [len(each) for each in found(pictures, detector)] == [first <= n < first + 5 for n in range(12)]


@pytest.mark.parametrize("seed", range(3))
def test_small_brief_faces_are_found_in_a_large_frame_in_which_much_else_changes(detector, landscape, seed):
    random = np.random.default_rng(seed)
    pictures = [landscape[:720, :1280].copy() for _ in range(8)]
    for pixels in pictures[2:7]:
        pixels[300:700, 100:1200] = landscape[::-1][seed * 100 :][:400, :1100]
    places = np.c_[np.arange(150, 1150, 200) + random.integers(0, 100, 5), random.integers(20, 640, 5)]
    for pixels in pictures[2:7]:
        for x, y in places:
            pixels[y : y + 40, x : x + 36] = scene((36, 40), (18, 20, 28))
    assert [len(each) for each in found(pictures, detector)] == [0, 0, 5, 5, 5, 5, 5, 0]


def test_a_small_face_that_gets_no_close_view_is_found_by_the_fine_search(detector, landscape):
    empty = landscape[:720, :1280]
    full = empty.copy()
    full[500:540, 900:936] = scene((36, 40), (18, 20, 28))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("faceshard.workers.track.shot.close_views", lambda *_: [])
        (last,) = found([empty, *[full] * 109], detector)[-1]
    assert last[8:10] == pytest.approx((918, 521), abs=5)


def test_a_brief_face_in_front_of_one_that_is_followed_is_found(detector):
    pictures = [scene((400, 400), (200, 190, 330)) for _ in range(12)]
    for pixels in pictures[3:8]:
        pixels[270:342, 85:149] = scene((64, 72), (32, 36, 52))
    assert [len(each) for each in found(pictures, detector)] == [1 + (3 <= n < 8) for n in range(12)]


def test_a_face_that_jumps_to_another_place_is_found_there(detector):
    pictures = [scene((640, 240), (150 + 110 * (n >= 6), 120, 70)) for n in range(12)]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("faceshard.workers.track.changes._change", lambda *_: 0)  # it is not taken for a cut
        assert [len(each) for each in found(pictures, detector)] == [1] * 12


def test_a_face_that_is_gone_for_one_frame_between_two_windows_has_no_row_there(detector):
    pictures = [STILL.copy() for _ in range(12)]
    pictures[4][50:190, 100:220] = 120
    assert [len(each) for each in found(pictures, detector)] == [n != 4 for n in range(12)]


@pytest.mark.parametrize("size", [(2, 2), (9, 700), (3000, 16), (33, 31), (130, 4000)])
def test_frames_of_any_shape_that_change_all_over(detector, size):
    random = np.random.default_rng(0)
    pictures = [cv2.resize(random.integers(0, 255, (9, 9, 3), np.uint8), size) for _ in range(12)]
    assert [len(each) for each in found(pictures, detector)] == [0] * 12


def test_a_crowd_of_boxes_gets_a_whole_search():
    assert views_of([(0, 0, 40, 40)] * 2000, (640, 360), Recipe().detector) is None


def test_a_pan_shows_nothing_new_but_the_side_that_comes_in(landscape):
    before, after = (Picture.of(landscape[300:660, x : x + 640]) for x in (400, 420))
    boxes = Unseen(before).boxes(after, np.empty((0, 16)))
    assert all(left > 540 for left, *_ in boxes)


def test_the_flow_keeps_up_with_a_large_frame_that_gathers_speed(landscape):
    detail = np.full((1080, 3600, 3), 90, np.uint8)
    detail[90:990, 1700:2400] = landscape[:, 500:1200]
    starts = 1650 - np.cumsum([0, 100, 200, 300, 400])
    first, *others = (Picture.of(detail[:, x : x + 1920]) for x in starts)
    unseen = Unseen(first)
    for picture in others:
        unseen.boxes(picture, np.empty((0, 16)))
        assert unseen.striking.mean() < 0.005


@pytest.mark.parametrize("seed", range(20))
def test_views_cover_their_boxes_in_a_few_shapes(seed):
    random = np.random.default_rng(seed)
    size = tuple(random.integers(100, 2000, 2).tolist())
    corners = random.integers(0, np.subtract(size, 90), (random.integers(1, 4), 2))
    boxes = [(x, y, x + 90, y + 90) for x, y in corners.tolist()]
    views = views_of(boxes, size, Recipe().detector)
    for x1, y1, x2, y2 in boxes if views is not None else ():
        assert any(a <= x1 and b <= y1 and c >= x2 and d >= y2 for (a, b, c, d), _, _ in views)
    assert all(side % 32 == 0 for view in views or () for side in view.size)


@pytest.mark.parametrize("seed", range(20))
def test_close_views_show_every_marked_cell_with_its_surroundings(seed):
    random = np.random.default_rng(seed)
    size, cells = (1920, 1080), np.zeros((180, 320), np.uint8)
    for x1, y1, x2, y2 in random.integers(0, (320, 180) * 2, (3, 4)).tolist():
        cv2.line(cells, (x1, y1), (x2, y2), 1, int(random.integers(1, 9)))
    seen = np.zeros(size[::-1], bool)
    views = close_views([], size, Recipe().detector, cells)
    for (left, top, right, bottom), scale, shape in views:
        assert scale == 1 and max(shape) <= 480
        seen[
            top + 20 * (top > 0) : bottom - 20 * (bottom < 1080),
            left + 20 * (left > 0) : right - 20 * (right < 1920),
        ] = True
    assert seen[cv2.resize(cells, size, interpolation=cv2.INTER_NEAREST) > 0].all()
    assert close_views([], size, Recipe().detector, np.ones_like(cells)) is None


def test_carried_points_follow_a_quick_roll_and_zoom_without_lag(face):
    matrices = [
        cv2.getRotationMatrix2D((160, 120), 20 * np.sin(n / 4), 1 + 0.1 * np.sin(n / 3))
        + np.array([[0, 0, 50 * np.sin(n / 3)], [0, 0, 0]])
        for n in range(1, 11)
    ]
    path = list(
        carried(face, Picture.of(STILL), (Picture.of(cv2.warpAffine(STILL, each, SIZE)) for each in matrices))
    )
    truth = np.array([np.c_[points([face])[0], np.ones(5)] @ each.T for each in matrices])
    assert errors(path, truth).max() < 0.03


@pytest.mark.parametrize(
    ("moving", "shift"), [((3, 4), (0, 6)), ((2,), (5, 0))], ids=["the jaw drops", "the nose turns aside"]
)
def test_points_follow_a_part_that_moves_and_comes_back_between_two_windows(detector, face, moving, shift):
    start = points([face])[0]
    shifts = np.sin(np.arange(11) * np.pi / 10)[:, None] * shift
    place, reach = start[list(moving)].mean(axis=0) + np.array([0, 8]), 42 if len(moving) > 1 else 26
    pictures = [bent([(place, each, reach)]) for each in shifts]
    fast, slow = (
        points(np.vstack(found(pictures, detector, search=each))) for each in ("sparse", "every_frame")
    )
    assert np.linalg.norm(fast - slow, axis=2).max() < 2.5
    assert ((fast[5] - start) @ shift / np.dot(shift, shift))[list(moving)].min() > 0.4


@pytest.mark.parametrize("pace", [2, 5, 12])
def test_carried_points_never_ride_on_a_hand(face, pace):
    hands = [Picture.of(with_hand(x)) for x in range(70, 190, pace)]
    for start in range(0, len(hands) - 1, 3):
        path = list(carried(face, hands[start], hands[start + 1 : start + 11]))
        assert not path or errors(path, points([face])[0]).max() < 0.1, start


def test_a_bridge_ends_where_the_network_looked_and_has_the_lower_score():
    path = assemble(np.array([[n, 0, n + 100, 120] for n in (1.0, 2, 3, 4)]), None, np.full(4, 0.999))
    end = assemble(np.array([[6.0, 0, 106, 120]]), None, np.array([0.995]))[0]
    between = np.array(bridged(path, end))
    assert between[:, 0] == pytest.approx([1.5, 3, 4.5])
    assert between[:, SCORE] == pytest.approx(0.995)
    assert bridged(path, assemble(np.array([[14.0, 0, 114, 120]]), None, np.array([0.995]))[0]) is None


def test_a_face_behind_a_cheek_stays_when_its_window_slides_onto_the_face_in_front(detector, monkeypatch):
    front, behind = assemble(
        np.array([[160.0, 300, 205, 360], [180, 320, 228, 382]]), None, np.r_[0.99, 0.74]
    )
    monkeypatch.setattr("faceshard.workers.track.follow.search", lambda *_, **__: np.array([front, behind]))
    monkeypatch.setattr(
        "faceshard.workers.track.follow.look", lambda some, *_, **__: [front.copy() for _ in some]
    )
    (photo,) = find_faces(
        [Frame(0, 0, Picture.of(np.zeros((480, 640, 3), np.uint8)))], detector, Recipe().detector
    )
    assert photo.faces[:, :4].tolist() == [front[:4].tolist(), behind[:4].tolist()]


def test_a_photos_rounded_windows_agree_with_those_in_floats(detector):
    photo = [scene(SIZE, (150, 120, 110), (400, 300, 60))]
    (floats,), (rounded,) = found(photo, detector), found(photo, detector.for_photos())
    assert 0 < np.abs(rounded - floats)[:, LANDMARKS].max() < 1
