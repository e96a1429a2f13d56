import cv2
import numpy as np
import pytest
import torch
from safetensors.torch import load_file
from torch import nn

from faceshard.pipeline.models import WeightsUnavailableError
from faceshard.pipeline.models.catalogue import RESNET50
from faceshard.pipeline.models.fetch import load_onnx
from faceshard.schemas.sections.dedup import DedupRecipe
from faceshard.workers.decode.picture import Picture
from faceshard.workers.inference.embedder import Embedder
from faceshard.workers.inference.runtime import CPU, Provider
from tests.assets import MEDIA, MODELS

PHOTOS = [cv2.imread(str(MEDIA / name)) for name in ("six_faces.jpg", "mountain.jpg")]


class Bottleneck(nn.Module):
    def __init__(self, inputs, width, stride):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(inputs, width, 1, bias=False), nn.BatchNorm2d(width)
        self.conv2, self.bn2 = nn.Conv2d(width, width, 3, stride, 1, bias=False), nn.BatchNorm2d(width)
        self.conv3, self.bn3 = nn.Conv2d(width, 4 * width, 1, bias=False), nn.BatchNorm2d(4 * width)
        shortcut = [nn.Conv2d(inputs, 4 * width, 1, stride, bias=False), nn.BatchNorm2d(4 * width)]
        self.downsample = nn.Sequential(*shortcut * (inputs != 4 * width))

    def forward(self, x):
        inner = self.bn2(self.conv2(self.bn1(self.conv1(x)).relu())).relu()
        return (self.bn3(self.conv3(inner)) + self.downsample(x)).relu()


class ResNet50(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        layers = [(64, 64, 1, 3), (256, 128, 2, 4), (512, 256, 2, 6), (1024, 512, 2, 3)]
        for number, (inputs, width, stride, count) in enumerate(layers, 1):
            rest = (Bottleneck(4 * width, width, 1) for _ in range(count - 1))
            self.add_module(f"layer{number}", nn.Sequential(Bottleneck(inputs, width, stride), *rest))
        self.fc = nn.Linear(2048, 1000)

    def forward(self, bgr):
        x = torch.from_numpy(bgr).flip(3) / 255
        x = (x - torch.tensor([0.485, 0.456, 0.406])) / torch.tensor([0.229, 0.224, 0.225])
        x = nn.functional.max_pool2d(self.bn1(self.conv1(x.permute(0, 3, 1, 2))).relu(), 3, 2, 1)
        return self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean((2, 3))


@pytest.fixture(scope="module")
def onnx():
    return load_onnx(RESNET50, MODELS)


@pytest.fixture(scope="module")
def embedder(onnx):
    return Embedder(onnx, CPU)


def embed(embedder, *pictures):
    return embedder.features([embedder.view(Picture.of(picture)) for picture in pictures])


def test_features_are_pytorchs(embedder):
    with torch.device("meta"):
        network = ResNet50().eval()
    network.load_state_dict(load_file(MODELS / RESNET50 / "model.safetensors"), assign=True)
    views = [embedder.view(Picture.of(photo)) for photo in PHOTOS]
    with torch.no_grad():
        expected = nn.functional.normalize(network(np.stack(views)).mean(0), dim=0)
        # That this network is itself right shows in what it sees: an alp, a valley or a volcano.
        assert network.fc(network(cv2.resize(PHOTOS[1], (224, 224))[None])).argmax() in (970, 979, 980)
    np.testing.assert_allclose(embedder.features(views), expected, atol=2e-5)


def test_padded_batches_give_the_same(onnx, embedder):
    like_a_gpu = Embedder(onnx, Provider(CPU.name, batch_sizes=(3,)))
    np.testing.assert_allclose(embed(like_a_gpu, *PHOTOS), embed(embedder, *PHOTOS), atol=2e-5)


def test_blank_frames_do_not_count(embedder):
    black, blue = np.zeros((90, 160, 3), np.uint8), np.full((90, 160, 3), (200, 20, 20), np.uint8)
    assert not embed(embedder, black, blue).any()
    np.testing.assert_array_equal(embed(embedder, black, PHOTOS[0], blue), embed(embedder, PHOTOS[0]))


def test_bars_neither_hide_a_copy_nor_make_one(embedder):
    upright = [cv2.resize(photo, (200, 360)) for photo in PHOTOS]
    one, other = (embed(embedder, np.pad(each, [(0, 0), (220, 220), (0, 0)])) for each in upright)
    assert one @ embed(embedder, upright[0]) > DedupRecipe().threshold
    assert one @ other < 0.5


def test_a_folder_is_never_downloaded_into(tmp_path):
    with pytest.raises(WeightsUnavailableError, match=r"a1_in1k/model.safetensors is missing. Download it"):
        load_onnx(RESNET50, tmp_path)
    (tmp_path / "model.safetensors").write_text("another model")
    with pytest.raises(WeightsUnavailableError, match="SHA-256 differs"):
        load_onnx(RESNET50, tmp_path)


def test_the_weights_may_lie_loose_in_a_folder(onnx, tmp_path):
    (tmp_path / "model.safetensors").symlink_to(MODELS / RESNET50 / "model.safetensors")
    assert load_onnx(RESNET50, tmp_path) == onnx
