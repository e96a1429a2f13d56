"""The Scenes-Objects-Actions baselines: Res2D, Res3D or I3D with three heads, on RGB, flow or both.

python soa.py DATASET --network res3d --inputs rgb flow
"""

import argparse
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import faceshard
from faceshard.torch import Loader
from faceshard.vocabulary import TAG_TASKS

Triple = int | tuple[int, int, int]
# Inception-v1's blocks: the widths of 1x1; 1x1 and 3x3; 1x1 and 3x3; and the 1x1 after pooling.
INCEPTION = (
    ((64, 96, 128, 16, 32, 32), (128, 128, 192, 32, 96, 64)),
    (
        (192, 96, 208, 16, 48, 64),
        (160, 112, 224, 24, 64, 64),
        (128, 128, 256, 24, 64, 64),
        (112, 144, 288, 32, 64, 64),
        (256, 160, 320, 32, 128, 128),
    ),
    ((256, 160, 320, 32, 128, 128), (384, 192, 384, 48, 128, 128)),
)


def unit(inputs: int, width: int, kernel: Triple, stride: Triple = 1, relu: bool = True) -> nn.Sequential:
    padding: Any = kernel // 2 if isinstance(kernel, int) else tuple(side // 2 for side in kernel)
    convolution = nn.Conv3d(inputs, width, kernel, stride, padding, bias=False)
    return nn.Sequential(convolution, nn.BatchNorm3d(width), nn.ReLU() if relu else nn.Identity())


class Residual(nn.Module):
    def __init__(self, inputs: int, width: int, kernel: Triple) -> None:
        super().__init__()
        stride = 1 if inputs == width else 2
        self.path = unit(inputs, width, kernel, stride) + unit(width, width, kernel, relu=False)
        self.shortcut = nn.Identity() if inputs == width else unit(inputs, width, 1, stride, relu=False)

    def forward(self, x: Tensor) -> Tensor:
        return functional.relu(self.path(x) + self.shortcut(x))


class Inception(nn.Module):
    def __init__(self, inputs: int, widths: list[int]) -> None:
        super().__init__()
        a, b1, b2, c1, c2, d = widths
        self.width = a + b2 + c2 + d
        paths = [
            unit(inputs, a, 1),
            unit(inputs, b1, 1) + unit(b1, b2, 3),
            unit(inputs, c1, 1) + unit(c1, c2, 3),
        ]
        self.paths = nn.ModuleList([*paths, nn.Sequential(nn.MaxPool3d(3, 1, 1), unit(inputs, d, 1))])

    def forward(self, x: Tensor) -> Tensor:
        return torch.cat([path(x) for path in self.paths], dim=1)


def network(kind: str, channels: int, length: int, width: int, outputs: int) -> nn.Module:
    """Return a network for [batch, channels, length, height, width]. The ResNets have 18 layers."""
    if kind == "i3d":
        layers = unit(channels, width, 7, 2).append(nn.MaxPool3d((1, 3, 3), (1, 2, 2), (0, 1, 1)))
        layers += unit(width, width, 1) + unit(width, inputs := 3 * width, 3)
        for time, blocks in zip((1, 2, 2), INCEPTION, strict=True):
            layers.append(nn.MaxPool3d((2 * time - 1, 3, 3), (time, 2, 2), (time - 1, 1, 1)))
            for widths in blocks:
                layers.append(block := Inception(inputs, [max(each * width // 64, 2) for each in widths]))
                inputs = block.width
    else:
        if kind == "res2d":  # the frames become channels, so time ends at the first layer
            layers = nn.Sequential(nn.Flatten(1, 2), nn.Unflatten(1, (channels * length, 1)))
            layers += unit(channels * length, width, (1, 7, 7), 2)
        else:
            layers = unit(channels, width, (3, 7, 7), (1, 2, 2))
        inputs, kernel = width, (1 if kind == "res2d" else 3, 3, 3)
        for factor in (1, 1, 2, 2, 4, 4, 8, 8):
            layers.append(Residual(inputs, inputs := factor * width, kernel))
    # The three heads lie side by side in one layer.
    return layers.extend([nn.AdaptiveAvgPool3d(1), nn.Flatten(), nn.Linear(inputs, outputs)])


def train(clips: faceshard.Clips, stream: str, options: argparse.Namespace) -> nn.Module:
    counts, device = [len(clips.tags[task]) for task in TAG_TASKS], options.device
    channels = 3 if stream == "rgb" else 2
    model = network(options.network, channels, options.length, options.width, sum(counts)).to(device)
    loader = Loader(clips, options.batch, drop_last=True, num_workers=options.workers)
    optimiser = torch.optim.Adam(model.parameters(), options.rate)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.epochs * len(loader))
    for epoch in range(options.epochs):
        for batch in loader:
            loss = torch.zeros((), device=device)
            for task, logits in zip(TAG_TASKS, model(batch[stream].to(device)).split(counts, 1), strict=True):
                known = batch[f"{task}_mask"].to(device)  # most videos are labelled for only some tasks
                wrong = functional.binary_cross_entropy_with_logits(
                    logits, batch[task].to(device), reduction="none"
                )
                loss = loss + wrong[known].mean(1).sum() / known.sum().clamp(min=1)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimiser.step()
            schedule.step()
        print(f"{stream}, epoch {epoch + 1}: loss {loss.item():.3f}")
    # Batch normalisation's running averages lag behind the weights, so measure the statistics afresh.
    torch.optim.swa_utils.update_bn((batch[stream] for batch in loader), model, device)
    return model.eval()


@torch.no_grad()
def evaluate(
    models: dict[str, nn.Module], clips: faceshard.Clips, options: argparse.Namespace
) -> dict[str, Any]:
    """Return each stream's scores and, if there are two streams, the scores of their late fusion."""
    kept: dict[str, list[Tensor]] = {}
    for batch in Loader(clips, 1, order="stored", num_workers=options.workers):
        for stream, model in models.items():  # the mean over a clip's windows
            batch[stream] = model(batch[stream][0].to(options.device)).sigmoid().mean(0, keepdim=True).cpu()
        for name in (*models, *TAG_TASKS, *(f"{task}_mask" for task in TAG_TASKS)):
            kept.setdefault(name, []).append(batch[name])
    found = {name: torch.cat(values) for name, values in kept.items()}
    scores = {stream: found[stream] for stream in models}
    if len(models) > 1:
        scores["fused"] = (scores["rgb"] + scores["flow"]) / 2
    counts, results = [len(clips.tags[task]) for task in TAG_TASKS], {}
    for name, values in scores.items():
        heads = zip(TAG_TASKS, torch.split(values, counts, 1), strict=True)
        results[name] = faceshard.metrics.soa(
            *((found[task], own, found[f"{task}_mask"]) for task, own in heads)
        )
    return results


def main(words: list[str] | None = None) -> dict[str, Any]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--network", choices=["res2d", "res3d", "i3d"], default="res3d")
    parser.add_argument("--inputs", choices=["rgb", "flow"], nargs="+", default=["rgb"])
    parser.add_argument("--split", default="val", help="the one to score")
    defaults = {"epochs": 45, "batch": 32, "rate": 1e-3, "width": 64, "length": 32, "crop": 112, "workers": 4}
    for name, default in defaults.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(words)

    dataset, window = faceshard.open(options.dataset), {"length": options.length, "crop": options.crop}
    held_out = faceshard.Clips(dataset, options.split, inputs=options.inputs, windows=10, **window)
    if set(held_out.tags) != set(TAG_TASKS):
        raise SystemExit(f"{options.dataset} needs tags for each of {', '.join(TAG_TASKS)}.")
    models = {
        stream: train(faceshard.Clips(dataset, "train", inputs=stream, flip=True, **window), stream, options)
        for stream in options.inputs
    }
    return evaluate(models, held_out, options)


if __name__ == "__main__":
    for name, scores in main().items():
        print(name, scores)
