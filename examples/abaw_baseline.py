"""The baseline of ABAW's multi-task challenge: VGG16 with frozen convolutions, 22 outputs and MixAugment.

python abaw_baseline.py DATASET --weights vgg_face_dag.pth
"""

import argparse
import csv
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

import faceshard
from faceshard.metrics import Task, abaw_multi_task
from faceshard.torch import Loader
from faceshard.vocabulary import ABAW_ACTION_UNITS, ABAW_EXPRESSIONS

OUTPUTS = [2, 8, 12]  # valence and arousal (linear), expressions (softmax), action units (sigmoid)
LABELS = ("va", "va_mask", "expression", "expression_mask", "au", "au_mask")
VGGFACE_MEAN = (129.186, 104.762, 93.594)  # VGGFace expects RGB from 0 to 255, minus this
COLUMNS = ("key", "source", "frame", "track", "valence", "arousal", "expression")
Labels = dict[str, Tensor]


class Baseline(nn.Module):
    def __init__(self, weights: dict[str, Tensor], size: int, hidden: int) -> None:
        """`weights` has VGG16's 13 convolutions in order, under any names. They decide the width."""
        super().__init__()
        names = [name for name, value in weights.items() if value.shape[2:] == (3, 3)]
        if len(names) != 13:
            raise SystemExit(f"VGG16 has 13 convolutions of 3x3, but these weights have {len(names)}.")
        self.features = nn.Sequential()
        for number, name in enumerate(names, 1):
            width, inputs = weights[name].shape[:2]
            layer = nn.Conv2d(inputs, width, 3, padding=1).requires_grad_(False)
            layer.load_state_dict({"weight": weights[name], "bias": weights[name.replace("weight", "bias")]})
            self.features.extend([layer, nn.ReLU(), *[nn.MaxPool2d(2)] * (number in (2, 4, 7, 10, 13))])
        count = width * (size // 32) ** 2
        # The features are standardised, so that one learning rate suits any file of weights.
        self.head = nn.Sequential(nn.Flatten(), nn.BatchNorm1d(count, affine=False))
        for inputs in (count, hidden):
            self.head.extend([nn.Linear(inputs, hidden), nn.ReLU(), nn.Dropout(0.2)])
        self.head.append(nn.Linear(hidden, sum(OUTPUTS)))

    def forward(self, images: Tensor) -> Tensor:
        return self.head(self.features((images + 1) * 127.5 - images.new_tensor(VGGFACE_MEAN)[:, None, None]))


def ccc(truth: Tensor, guess: Tensor) -> Tensor:
    covariance = ((truth - truth.mean()) * (guess - guess.mean())).mean()
    spread = truth.var(correction=0) + guess.var(correction=0) + (truth.mean() - guess.mean()) ** 2
    return 2 * covariance / (spread + 1e-8)


def masked_mean(losses: Tensor, mask: Tensor) -> Tensor:
    return (losses * mask).sum() / mask.sum().clamp(min=1)


def loss_of(outputs: Tensor, labels: Labels) -> Tensor:
    va, expression, au = torch.split(outputs, OUTPUTS, dim=1)
    wrong = functional.cross_entropy(expression, labels["expression"], ignore_index=-1, reduction="none")
    loss = masked_mean(wrong, labels["expression_mask"])
    wrong = functional.binary_cross_entropy_with_logits(au, labels["au"], reduction="none")
    loss = loss + masked_mean(wrong, labels["au_mask"])
    for column, known in enumerate(labels["va_mask"].T):
        if known.sum() > 1:
            loss = loss + (1 - ccc(labels["va"][known, column], va[known, column])) / 2
    return loss


def mixaugment_loss(model: nn.Module, images: Tensor, labels: Labels, alpha: float = 0.1) -> Tensor:
    """Return the loss on a blend of two faces plus the loss on each of them. Each keeps its own masks."""
    share, partners = np.random.beta(alpha, alpha), torch.randperm(len(images), device=images.device)
    real, blended = model(torch.cat([images, share * images + (1 - share) * images[partners]])).chunk(2)
    theirs = {name: values[partners] for name, values in labels.items()}
    virtual = share * loss_of(blended, labels) + (1 - share) * loss_of(blended, theirs)
    return virtual + 2 * loss_of(real, labels)  # every face is also one other's partner


@torch.no_grad()
def predict(model: nn.Module, faces: faceshard.Faces, path: str | None, options: Any) -> list[Task]:
    """Return each task's labels, predictions and mask, and write the predictions to `path` if given."""
    model.eval()
    places: list[tuple[str, str, int, int]] = []
    batches = []
    for batch in Loader(faces, options.batch, order="stored", num_workers=options.workers):
        places += zip(
            batch["key"], batch["source"], batch["frame"].tolist(), batch["track"].tolist(), strict=True
        )
        batches.append([model(batch["image"].to(options.device)).cpu(), *(batch[name] for name in LABELS)])
    outputs, *labels = (torch.cat(column) for column in zip(*batches, strict=True))
    va, expression, au = torch.split(outputs, OUTPUTS, dim=1)
    va, expression, au = va.clamp(-1, 1), expression.argmax(1), au.sigmoid()
    if path:
        with open(path, "w", newline="", encoding="utf-8") as file:
            writer = csv.writer(file)
            writer.writerow([*COLUMNS, *(f"au{unit}" for unit in ABAW_ACTION_UNITS)])
            for place, affect, number, units in zip(places, va, expression, au, strict=True):
                writer.writerow([*place, *affect.tolist(), ABAW_EXPRESSIONS[number], *units.tolist()])
    return list(zip(labels[::2], (va, expression, au), labels[1::2], strict=True))


def main(words: list[str] | None = None) -> dict[str, float]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset")
    parser.add_argument("--weights", required=True, help="VGGFace, as a PyTorch state dict")
    parser.add_argument("--predictions", help="a CSV file to write, for `faceshard score`")
    parser.add_argument("--test", nargs=2, metavar=("DATASET", "CSV"), help="for `faceshard submission`")
    for name, default in {"epochs": 10, "batch": 128, "rate": 1e-4, "size": 112, "hidden": 4096}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--workers", type=int, default=4)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(words)

    dataset = faceshard.open(options.dataset)  # once, so that both splits are of one version
    shared: dict[str, Any] = {"expressions": ABAW_EXPRESSIONS, "action_units": ABAW_ACTION_UNITS}
    train = faceshard.Faces(dataset, "train", size=options.size, **shared)
    # The challenge scores every frame, with a face or without.
    val = faceshard.Faces(dataset, "val", size=options.size, missing="previous", **shared)
    test = faceshard.Faces(options.test[0], size=options.size, **shared) if options.test else None
    weights = torch.load(options.weights, "cpu", weights_only=True)
    model = Baseline(weights, options.size, options.hidden).to(options.device)
    optimiser = torch.optim.Adam(model.head.parameters(), options.rate)
    loader = Loader(train, options.batch, num_workers=options.workers)
    for epoch in range(options.epochs):
        for batch in loader:
            labels = {name: batch[name].to(options.device) for name in LABELS}
            loss = mixaugment_loss(model, batch["image"].to(options.device), labels)
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    if test:
        predict(model, test, options.test[1], options)
    return abaw_multi_task(*predict(model, val, options.predictions, options))


if __name__ == "__main__":
    print(main())
