"""One network for valence and arousal, expressions and action units, in the manner of FaceBehaviorNet.

It trains at 96 pixels on several datasets at once, each of which labels only some of that.

python facebehaviornet.py AFFECTNET RAF_DB DISFA ...
"""

import argparse
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

import faceshard
from faceshard import metrics
from faceshard.torch import Loader
from faceshard.vocabulary import ABAW_EXPRESSIONS

SIZE = 96
EXPRESSIONS = ABAW_EXPRESSIONS[:7]  # the basic ones; any other is masked
LABELS = ("va", "va_mask", "expression", "expression_mask", "au", "au_mask")


def network(outputs: int, width: int) -> nn.Module:
    """Return VGG16's layers, with batch normalisation because they start from random weights."""
    layers, inputs = nn.Sequential(), 3
    for factor, depth in ((1, 2), (2, 2), (4, 3), (8, 3), (8, 3)):
        for _ in range(depth):
            layers.append(nn.Conv2d(inputs, inputs := factor * width, 3, padding=1, bias=False))
            layers.extend([nn.BatchNorm2d(inputs), nn.ReLU()])
        layers.append(nn.MaxPool2d(2))
    hidden = 64 * width
    layers.extend([nn.Flatten(), nn.Linear(inputs * (SIZE // 32) ** 2, hidden), nn.ReLU(), nn.Dropout(0.2)])
    return layers.append(nn.Linear(hidden, outputs))


def tasks(outputs: Tensor) -> list[Tensor]:
    """Split the outputs into valence and arousal, expression logits, and action unit logits."""
    return list(outputs.tensor_split([2, 2 + len(EXPRESSIONS)], dim=1))


def loss_of(outputs: Tensor, labels: dict[str, Tensor]) -> Tensor:
    """Return the sum of the tasks' losses, each a mean over the labels that the batch has for it."""
    va, expression, au = tasks(outputs)
    wrong = functional.cross_entropy(expression, labels["expression"], ignore_index=-1, reduction="sum")
    loss = wrong / labels["expression_mask"].sum().clamp(min=1)
    wrong = functional.binary_cross_entropy_with_logits(au, labels["au"], reduction="none")
    loss = loss + wrong[labels["au_mask"]].sum() / labels["au_mask"].sum().clamp(min=1)
    for column, known in enumerate(labels["va_mask"].T):
        if known.sum() > 1:
            pair = torch.stack([labels["va"][known, column], va[known, column]])
            moments = pair.cov(correction=0)
            concordance = 2 * moments[0, 1] / (moments.trace() + pair.mean(1).diff()[0] ** 2 + 1e-8)
            loss = loss + (1 - concordance) / 2
    return loss


@torch.no_grad()
def evaluate(model: nn.Module, loader: Loader, device: str) -> dict[str, float]:
    """Return the paper's measures, frame by frame, for whichever tasks a dataset labels."""
    model.eval()
    batches = [[model(each["image"].to(device)).cpu(), *(each[name] for name in LABELS)] for each in loader]
    outputs, *columns = (torch.cat(column) for column in zip(*batches, strict=True))
    (va, expression, au), labels, scores = tasks(outputs), dict(zip(LABELS, columns, strict=True)), {}
    if labels["va_mask"].any(0).all():
        scores["ccc"] = metrics.valence_arousal(labels["va"], va, labels["va_mask"])["score"]
    if labels["expression_mask"].any():
        for measure in (metrics.accuracy, metrics.macro_f1, metrics.uar):
            scores[measure.__name__] = measure(labels["expression"], expression, len(EXPRESSIONS))
    if labels["au_mask"].any():
        scores["au_f1"] = metrics.au_f1(labels["au"], au.sigmoid(), labels["au_mask"])
        scores["au_accuracy"] = metrics.au_accuracy(labels["au"], au.sigmoid(), labels["au_mask"])
    return scores


def main(words: list[str] | None = None) -> dict[str, dict[str, float]]:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", nargs="+")
    parser.add_argument("--split", default="val", help="the one to score")
    for name, default in {"epochs": 10, "batch": 128, "rate": 1e-4, "width": 64, "workers": 4}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args(words)

    train = faceshard.Faces(options.datasets, "train", size=SIZE, expressions=EXPRESSIONS)
    shared: dict[str, Any] = {"size": SIZE, "expressions": EXPRESSIONS, "action_units": train.action_units}
    # Labels without a face count too, or the scores would be flattered.
    held_out = [faceshard.Faces(each, options.split, missing="previous", **shared) for each in train.datasets]
    model = network(2 + len(EXPRESSIONS) + len(train.action_units), options.width).to(options.device)
    optimiser = torch.optim.Adam(model.parameters(), options.rate)
    # The datasets get equal shares, so that a batch has labels for every task however their sizes differ.
    loader = Loader(train, options.batch, balance="dataset", drop_last=True, num_workers=options.workers)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, options.epochs * len(loader))
    for epoch in range(options.epochs):
        for batch in loader:
            labels = {name: batch[name].to(options.device) for name in LABELS}
            loss = loss_of(
                model(batch["image"].to(options.device, memory_format=torch.channels_last)), labels
            )
            optimiser.zero_grad()
            torch.autograd.backward(loss)
            optimiser.step()
            schedule.step()
        print(f"epoch {epoch + 1}: loss {loss.item():.3f}")
    # Batch normalisation's running averages lag behind the weights, so measure the statistics afresh.
    torch.optim.swa_utils.update_bn((batch["image"] for batch in loader), model, options.device)
    loaders = (
        Loader(faces, options.batch, order="stored", num_workers=options.workers) for faces in held_out
    )
    return {
        name: evaluate(model, each, options.device)
        for name, each in zip(options.datasets, loaders, strict=True)
    }


if __name__ == "__main__":
    for dataset, scores in main().items():
        print(dataset, scores)
