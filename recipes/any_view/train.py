"""Train the built-in network for any view. docs/training.md gives the command and the data's sources."""

import argparse
from collections import deque
from pathlib import Path

import numpy as np
import onnx
import torch
from torch.nn import functional

from recipes.any_view.network import STRIDE, Head, joined, quantised_trunk
from recipes.any_view.scenes import SIDE_PX, Scene, Scenes, area
from recipes.coco import Snapshots
from recipes.photos import add_arguments, aerial_samples
from skysift.detect.any_view import AnyViewNetwork
from skysift.detect.runtime import OnnxModel
from skysift.detect.training.dataset import TrainingSample
from skysift.detect.training.evaluate import inside

STEPS, LEARNING_RATE = 6000, 4e-3
BATCH, FRESH = 12, 4  # crops in a step, and those of them that are new
KEPT = 1200  # crops whose features are kept
MINED_AT = (0.25, 0.55)  # the parts of the way at which false peaks are sought
MINED_PX = 640  # the side of what is searched of a sample


def false_peaks(
    model: onnx.ModelProto, samples: list[TrainingSample], rng: np.random.Generator
) -> list[tuple]:
    """Return the sample, x, y and zoom of the best boxes that are on nobody."""
    network, found = AnyViewNetwork(model.SerializeToString()), []
    for index, sample in enumerate(samples):
        zoom = rng.uniform(0.4, 1)
        side = round(MINED_PX / zoom)
        x, y = rng.integers(np.maximum(np.subtract(sample.picture.shape[1::-1], side), 1))
        boxes, logits = network.boxes(sample.picture[y : y + side, x : x + side], zoom)
        at = np.add(boxes[:, :2], (x, y))
        clear = ~inside(at, np.vstack([sample.targets, sample.unsure]) + np.repeat([-30, 30], 2)).any(axis=1)
        found += [
            (logit, index, *place, zoom) for logit, place in zip(logits[clear][:15], at[clear], strict=False)
        ]
    return [place[1:] for place in sorted(found, reverse=True)[:400]]


CELLS = np.stack(np.meshgrid(*[np.arange(STRIDE / 2, SIDE_PX, STRIDE)] * 2), axis=2).reshape(-1, 2)


def wanted_of(scene: Scene) -> np.ndarray:
    """Return (cells, 6): a bump on each person, whether the cell counts, and the distances to the box's edges."""
    wanted = np.zeros((len(CELLS), 6), np.float32)
    wanted[:, 1] = ~inside(CELLS, scene.unsure + np.repeat([-4, 4], 2)).any(axis=1)
    for box in scene.targets:
        spread = np.maximum(0.16 * (box[2:] - box[:2]), 3)
        bump = np.exp(-(((CELLS - (box[:2] + box[2:]) / 2) / spread) ** 2).sum(axis=1) / 2)
        own = (bump := bump / bump.max()) > np.maximum(wanted[:, 0], 0.02)
        wanted[own] = np.column_stack([bump, np.ones(len(CELLS)), CELLS - box[:2], box[2:] - CELLS])[own]
    return wanted


def loss_of(outputs: torch.Tensor, wanted: torch.Tensor) -> torch.Tensor:
    """Quality focal loss (Li et al., 2020) on the bumps, and the boxes' overlap near their tops."""
    rows = outputs.flatten(2).transpose(1, 2)
    logits, bumps = rows[..., 0], wanted[..., 0]
    entropy = functional.binary_cross_entropy_with_logits(logits, bumps, reduction="none")
    total = (entropy * (logits.sigmoid() - bumps) ** 2 * wanted[..., 1]).sum()
    near, signs = bumps > 0.2, torch.tensor([-1, -1, 1, 1])
    given, true = rows[near][:, 1:], wanted[near][:, 2:].clamp(min=0.5)
    shared = area(torch.minimum(given, true) * signs)
    overlap = shared / (area(given * signs) + area(true * signs) - shared)
    return (total - 0.6 * (bumps[near] * overlap.log()).sum()) / len(rows)


def train(trunk: onnx.ModelProto, head: Head, scenes: Scenes) -> None:
    """Only the head learns, on the 8-bit trunk's features. Those are costly, so each crop serves several steps."""
    model, kept, rng = OnnxModel(trunk.SerializeToString()), deque(maxlen=KEPT), scenes.rng
    optimiser = torch.optim.AdamW(head.parameters(), LEARNING_RATE, weight_decay=0.05)
    for step in range(STEPS):
        if step in [round(part * STEPS) for part in MINED_AT]:
            scenes.false_peaks += false_peaks(joined(trunk, head), scenes.samples, rng)
        for scene in (scenes.draw() for _ in range(FRESH)):
            features = model.run(None, {"input": scene.picture[None]})
            kept.append(
                [
                    *(
                        torch.from_numpy(each[0]).bfloat16().permute(1, 2, 0).contiguous()
                        for each in features
                    ),
                    torch.from_numpy(wanted_of(scene)),
                ]
            )
        chosen = [*range(-FRESH, 0), *rng.integers(len(kept), size=BATCH - FRESH)]
        fine, coarse, wanted = map(torch.stack, zip(*(kept[index] for index in chosen), strict=True))
        with torch.autocast("cpu", torch.bfloat16):
            outputs = head(fine.permute(0, 3, 1, 2), coarse.permute(0, 3, 1, 2))
        optimiser.param_groups[0]["lr"] = LEARNING_RATE * min((step + 1) / 30, 1 - step / STEPS)
        optimiser.zero_grad()
        loss_of(outputs, wanted).backward()
        torch.nn.utils.clip_grad_norm_(head.parameters(), 5)
        optimiser.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    parser.add_argument("detr", type=Path, help="model.safetensors of facebook/detr-resnet-50")
    options = parser.parse_args()
    scenes = Scenes(aerial_samples(options), Snapshots(options.coco), np.random.default_rng(0))
    trunk = quantised_trunk(options.detr, [scenes.draw().picture for _ in range(24)])
    train(trunk, head := Head(), scenes)
    options.output.write_bytes(joined(trunk, head).SerializeToString())


if __name__ == "__main__":
    main()
