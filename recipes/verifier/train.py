"""Train the built-in verifier. docs/training.md gives the command and the data's sources."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import onnx
import torch
from scipy.linalg import eigh
from scipy.optimize import minimize_scalar
from torch.nn import functional

from recipes.coco import Snapshots
from recipes.photos import add_arguments, aerial_samples
from recipes.verifier.crops import CLUTTER, SOMEONE, Crops, false_peaks, real_things
from recipes.verifier.network import Head, joined, quantised_trunk
from skysift.detect.runtime import OnnxModel
from skysift.detect.verifier import APPEARANCE_SIZE, crop_at

CROPS, PAIRS = 36_000, 2500
EPOCHS, BATCH, LEARNING_RATE = 14, 256, 2e-3


def features_of(trunk: onnx.ModelProto, crops: Iterable[np.ndarray]) -> torch.Tensor:
    model = OnnxModel(trunk.SerializeToString())
    return torch.from_numpy(np.vstack([model.run(None, {"crop": crop})[0] for crop in crops]))


def fitted(features: torch.Tensor, labels: torch.Tensor) -> Head:
    """Each class weighs the same, so the outputs are log likelihoods."""
    head, weights, steps = Head(features), 1 / labels.bincount(), EPOCHS * len(labels) // BATCH
    optimiser = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=0.3)
    for step in range(steps):
        chosen = torch.randint(len(labels), (BATCH,))
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * (1 - step / steps)
        optimiser.zero_grad()
        functional.cross_entropy(head(features[chosen])[0], labels[chosen], weights).backward()
        optimiser.step()
    return head.eval().requires_grad_(False)


def calibrate(head: Head, features: torch.Tensor, labels: torch.Tensor) -> None:
    """Scale the outputs so that they are true of real people and false peaks that it has not seen. Never sharpen."""
    logits, weights = head(features)[0], 1 / labels.bincount(minlength=3).clamp(min=1)
    best = minimize_scalar(
        lambda gain: functional.cross_entropy(gain * logits, labels, weights).item(), bounds=(0.1, 1)
    )
    head.layers[-1].weight *= best.x
    head.layers[-1].bias *= best.x
    people, clutter = (
        (logits[:, SOMEONE] - logits[:, CLUTTER])[labels == each] for each in (SOMEONE, CLUTTER)
    )
    print(f"Held out: {len(people)} people, {len(clutter)} false peaks; area under the ROC curve ", end="")
    print(f"{(people[:, None] > clutter).float().mean():.4f}; gain {best.x:.2f}, log-loss {best.fun:.3f}")


def appearance_axes(head: Head, views: torch.Tensor) -> torch.Tensor:
    """Return the directions along which things differ most, for how much (n, 2, d) views of one thing differ."""
    views = ((views - head.mean) / head.spread).double()
    within, total = (views[:, 0] - views[:, 1]).T.cov() / 2, views.flatten(0, 1).T.cov()
    _, axes = eigh(total, within + within.diag().mean() * torch.eye(len(within)))
    axes = torch.from_numpy(axes[:, -APPEARANCE_SIZE:].copy())
    return (axes / (views @ axes).std((0, 1)).sqrt()).float()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("dinov2", type=Path, help="model.safetensors of facebook/dinov2-small")
    options = parser.parse_args()
    torch.manual_seed(0)
    trunk = quantised_trunk(options.dinov2)
    samples = aerial_samples(options)
    source = Crops(samples, false_peaks(samples), np.random.default_rng(0))
    crops, labels = zip(*source.draw(CROPS, Snapshots(options.coco)), strict=True)
    head = fitted(features_of(trunk, crops), torch.tensor(labels))

    held_out = aerial_samples(options, "held-out")
    people, peaks = real_things(held_out, "person"), false_peaks(held_out)
    crops = [crop_at(sample.picture, np.array([x, y]), length) for sample, x, y, length in people + peaks]
    calibrate(head, features_of(trunk, crops), torch.tensor([SOMEONE] * len(people) + [CLUTTER] * len(peaks)))

    views = features_of(trunk, (view for _ in range(PAIRS) for view in source.two_views()))
    head.axes = appearance_axes(head, views.unflatten(0, (PAIRS, 2)))
    options.output.write_bytes(joined(trunk, head).SerializeToString())


if __name__ == "__main__":
    main()
