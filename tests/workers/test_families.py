"""SSH, SCRFD, and files of a fixed shape or the wrong kind."""

from dataclasses import replace

import cv2
import numpy as np
import onnx
import pytest
from hypothesis import given
from hypothesis import settings as limited
from hypothesis import strategies as st

from benchmarks.references import as_in_packs, insightface_detector, with_input, without_landmarks
from faceshard.errors import UsageError
from faceshard.schemas.sections.detector import DetectorRecipe
from faceshard.workers.decode.picture import Frame, Picture
from faceshard.workers.detect.faces import BOX, LANDMARKS, POINTS, SCORE, SEARCH_SCORE
from faceshard.workers.detect.load import load_detector
from faceshard.workers.detect.model import DetectorModel
from faceshard.workers.detect.scrfd import SCRFD
from faceshard.workers.detect.search import _tiling
from faceshard.workers.inference.runtime import CPU, CUDA
from faceshard.workers.track.find import find_faces
from tests import assets, families
from tests.media import scene

PAIR = scene((320, 192), (90, 96, 120), (250, 70, 40))
VGG_MEAN = (123.68, 116.779, 103.939)


def load(family, data=None, provider=CPU, **fields):
    return load_detector(DetectorModel("my.onnx", data or file_of(family), family, **fields), provider)


def file_of(family):
    return assets.WEIGHTS.read_bytes() if family == "retinaface" else getattr(families, family)()


def found(detector, family, *pictures, **settings):
    frames = [Frame(n, n / 25, Picture.of(pixels)) for n, pixels in enumerate(pictures)]
    return [seen.faces for seen in find_faces(frames, detector, DetectorRecipe(family=family, **settings))]


def edited(data, edit):
    model = onnx.load_model_from_string(data)
    edit(model.graph)
    return model.SerializeToString()


def anchors(detector):
    (faces,) = detector.anchors([PAIR], small_faces=True)
    faces = faces[faces[:, SCORE] > 0.5]
    return faces[np.argsort(faces[:, 4])]


@pytest.mark.parametrize(("family", "inset"), [("ssh", 0.5), ("scrfd", 0)])
def test_each_layout_decodes_to_the_same_anchors(unrounded, family, inset):
    ours, expected = anchors(load(family)), anchors(unrounded)
    assert len(ours) == len(expected) > 8
    assert ours[:, LANDMARKS] == pytest.approx(expected[:, LANDMARKS], abs=0.01)
    assert ours[:, BOX] == pytest.approx(expected[:, BOX] + inset * np.array([1, 1, -1, -1]), abs=0.01)


def test_ssh_outputs_may_come_in_any_order():
    assert np.array_equal(
        anchors(load("ssh", edited(families.ssh(), lambda g: g.output.reverse()))), anchors(load("ssh"))
    )


def test_ssh_on_vgg16_gets_its_mean_and_the_recipe_may_give_another():
    def start_like_vgg(graph):
        weights = {
            "wide": np.eye(64, 3)[..., None, None] * np.pad([[1]], 1),
            "narrow": np.eye(3, 64)[..., None, None],
        }
        graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(w), n) for n, w in weights.items())
        graph.node[0].input[0] = "same"
        graph.node.insert(0, onnx.helper.make_node("Conv", ["data", "wide"], ["widened"], pads=[1] * 4))
        graph.node.insert(1, onnx.helper.make_node("Conv", ["widened", "narrow"], ["same"]))

    expected = pytest.approx(anchors(load("ssh")), abs=0.01)
    assert anchors(load("ssh", edited(families.ssh(VGG_MEAN), start_like_vgg))) == expected
    assert anchors(load("ssh", families.ssh((10, 60, 120)), mean=(10, 60, 120))) == expected


@pytest.mark.parametrize("fixed", [False, True])
def test_scrfd_gives_insightfaces_boxes_and_landmarks(tmp_path, fixed):
    data = with_input(families.scrfd(), 1, 3, 480, 640) if fixed else as_in_packs(families.scrfd())
    (file := tmp_path / "det.onnx").write_bytes(data)
    theirs, ours = insightface_detector(assets.ORACLE.parent / "model_zoo", file), load("scrfd", data)
    group = cv2.imread(str(assets.MEDIA / "six_faces.jpg"))
    for pixels in (group, cv2.resize(group[:, 300:801], None, fx=3.1, fy=3.1), PAIR[:151, :173]):
        boxes, points = theirs.detect(pixels)
        expected = np.c_[boxes[:, :4], points.reshape(-1, 10), boxes[:, 4]][np.argsort(boxes[:, 0])]
        (faces,) = found(ours, "scrfd", pixels)
        assert len(expected) > 0
        assert faces[:, : SCORE + 1] == pytest.approx(expected, abs=1e-3)
    boxes, _ = theirs.detect(PAIR, input_size=(640, 640))
    (faces,) = found(ours, "scrfd", PAIR, close_ups="if_empty")
    assert faces[:, BOX] == pytest.approx(boxes[np.argsort(boxes[:, 0]), :4], abs=1e-3)


def test_scrfd_with_five_levels_agrees_with_insightface(tmp_path):
    random, nodes, weights, outputs = np.random.default_rng(0), [], [], []
    for width, bias in ((1, -4), (4, -1), (10, 0)):
        for stride in (8, 16, 32, 64, 128):
            name = f"{width}_{stride}"
            arrays = {"w": random.normal(0, 2.5 / width, (width, 3, 1, 1)), "b": np.full(width, bias + 1.0)}
            weights += [onnx.numpy_helper.from_array(np.float32(v), k + name) for k, v in arrays.items()]
            weights.append(onnx.numpy_helper.from_array(np.array([-1, width]), f"s{name}"))
            nodes += [
                onnx.helper.make_node(
                    "Conv", ["x", f"w{name}", f"b{name}"], [f"c{name}"], strides=[stride] * 2
                ),
                onnx.helper.make_node("Transpose", [f"c{name}"], [f"t{name}"], perm=[2, 3, 0, 1]),
                onnx.helper.make_node("Reshape", [f"t{name}", f"s{name}"], [f"r{name}"]),
                onnx.helper.make_node({1: "Sigmoid", 4: "Softplus", 10: "Neg"}[width], [f"r{name}"], [name]),
            ]
            outputs.append(onnx.helper.make_tensor_value_info(name, 1, [None, width]))
    picture = onnx.helper.make_tensor_value_info("x", 1, [1, 3, 256, 384])
    graph = onnx.helper.make_graph(nodes, "five", [picture], outputs, weights)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 11)], ir_version=7)
    onnx.save(model, file := tmp_path / "five.onnx")
    pixels = random.integers(0, 256, (256, 384, 3), np.uint8)
    _, points = insightface_detector(assets.ORACLE.parent / "model_zoo", file).detect(pixels)
    (faces,) = found(load("scrfd", file.read_bytes()), "scrfd", pixels)
    assert len(faces) > 10
    assert np.sort(faces[:, LANDMARKS], axis=0) == pytest.approx(
        np.sort(points.reshape(-1, 10), axis=0), abs=1e-3
    )


@pytest.mark.parametrize("family", ["ssh", "scrfd"])
def test_boxes_without_landmarks_borrow_them(model, detector, family):
    plain = without_landmarks(families.ssh()) if family == "ssh" else families.scrfd(landmarks=False)
    pixels = scene((320, 192), (80, 96, 110), (230, 96, 100, 30))
    (faces,) = found(load(family, plain, landmarker=model), family, pixels, search_side=320)
    (boxes,) = found(load(family), family, pixels, search_side=320)
    (points,) = found(detector, "retinaface", pixels, search_side=320)
    assert len(faces) == 2
    assert faces[:, [0, 1, 2, 3, SCORE]] == pytest.approx(boxes[:, [0, 1, 2, 3, SCORE]])
    assert np.abs(faces[:, LANDMARKS] - points[:, LANDMARKS]).mean(axis=1).max() < 1.5


@pytest.mark.parametrize("family", ["retinaface", "ssh", "scrfd"])
@pytest.mark.parametrize("shape", [(1, 3, 160, 160), (1, 3, 200, 360)])
def test_a_fixed_input_finds_faces_and_close_ups(family, shape):
    fixed = load(family, with_input(file_of(family), *shape))
    for (x, y, height), size in (((300, 100, 110), (400, 250)), ((200, 200, 480), (400, 400))):
        for faces in found(fixed, family, *[scene(size, (x, y, height))] * 2, search="sparse"):
            assert faces[:, 8:10] == pytest.approx(np.array([[x, y + 0.05 * height]]), abs=0.15 * height)


def test_a_fixed_input_is_tiled_for_small_faces(weights):
    fixed = load("retinaface", with_input(weights, 1, 3, 256, 256))
    (faces,) = found(fixed, "retinaface", scene((900, 500), (700, 400, 28)))
    assert faces[:, 8:10] == pytest.approx(np.array([[700, 401]]), abs=4)


@limited(max_examples=60)
@given(st.integers(1, 80), st.none() | st.integers(128, 1024))
def test_tiles_cover_the_canvas_and_overlap(cells, fixed):
    tile, starts = _tiling(32 * cells, fixed)
    assert (starts[0], starts[-1] + tile) == (0, 32 * cells)
    assert tile <= (fixed or 736)
    assert all(np.diff(starts) <= tile - 63)


@pytest.mark.parametrize("family", ["ssh", "scrfd"])
def test_the_fast_path_follows_a_face(family):
    pictures = [scene((256, 160), (100 + 2 * n, 80, 80)) for n in range(10)]
    detector = load(family)
    fast, slow = (
        found(detector, family, *pictures, search=s, search_side=256) for s in ("sparse", "every_frame")
    )
    assert np.array(fast)[..., POINTS] == pytest.approx(np.array(slow)[..., POINTS], abs=8)
    assert not np.array_equal(fast, slow)


def test_scrfds_lower_scores_still_convince_the_tracker(monkeypatch):
    real = SCRFD.anchors
    weaker = np.r_[np.ones(SCORE), 0.8, 1]
    monkeypatch.setattr(SCRFD, "anchors", lambda *a, **k: [faces * weaker for faces in real(*a, **k)])
    (faces,) = found(load("scrfd"), "scrfd", PAIR[:, :180], search_side=192)
    assert faces[0, SCORE] < 0.8 and faces[0, SEARCH_SCORE] > 0.85


def bake_one_picture(graph):
    for tensor in graph.initializer:
        if list(tensor.dims) == [3] and (shape := onnx.numpy_helper.to_array(tensor))[1] == -1:
            tensor.CopyFrom(onnx.numpy_helper.from_array(np.array([1, -1, shape[2]]), tensor.name))


@pytest.mark.parametrize(
    "make",
    [lambda data: data, as_in_packs, lambda data: edited(data, bake_one_picture)],
    ids=["free", "pack", "free only in name"],
)
def test_a_gpus_batches_never_mix_pictures(make):
    data, pictures = make(families.scrfd()), [scene((96, 96), (40 + 8 * n, 48, 60)) for n in range(3)]
    batched = load("scrfd", data, replace(CUDA, name=CPU.name, options={})).detect(pictures, small_faces=True)
    for ours, alone in zip(batched, load("scrfd").detect(pictures, small_faces=True), strict=True):
        assert ours == pytest.approx(alone, abs=0.01)


@pytest.mark.parametrize("real", ["retinaface", "ssh", "scrfd"])
def test_a_file_of_another_family_is_refused_by_name(real):
    for claimed in {"retinaface", "ssh", "scrfd"} - {real}:
        with pytest.raises(UsageError, match=rf"my\.onnx is not .* Set detector\.family={real}\."):
            load(claimed, file_of(real))


def undeclared(graph):
    for output in graph.output:
        output.type.tensor_type.ClearField("shape")


def named_as_in_caffe(graph):
    graph.output[0].name = "m3@ssh_cls_prob_reshape_output"


def external(graph):
    graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL


@pytest.mark.parametrize(
    ("family", "make", "words"),
    [
        ("ssh", lambda: b"<html>Sign in</html>", "not an ONNX file"),
        ("ssh", lambda: families.ssh(softmax=False), "not probabilities"),
        ("scrfd", lambda: families.scrfd(sigmoid=False), "not probabilities"),
        ("scrfd", lambda: edited(families.scrfd(), lambda g: g.output.reverse()), "by rising stride"),
        ("scrfd", lambda: edited(families.ssh(), undeclared), "an SCRFD model"),
        ("ssh", lambda: edited(families.scrfd(), undeclared), "not maps"),
        ("ssh", lambda: edited(families.ssh(), named_as_in_caffe), "Caffe"),
        ("ssh", lambda: edited(families.ssh(), lambda g: g.output.pop()), "8 outputs are those of none"),
        ("ssh", lambda: edited(families.ssh(), external), "another file"),
        ("ssh", lambda: with_input(families.ssh(), 1, 640, 640, 3), "1x640x640x3"),
        ("ssh", lambda: with_input(families.ssh(), 4, 3, 640, 640), "free or 1"),
        ("retinaface", lambda: edited(file_of("retinaface"), lambda g: g.output.reverse()), "4, 2 and 10"),
    ],
)
def test_files_that_would_give_nonsense_are_refused(family, make, words):
    with pytest.raises(UsageError, match=rf"my\.onnx .*{words}"):
        load(family, make())
