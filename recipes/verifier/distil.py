"""Distil the verifier into its student. docs/training.md gives the command and the data's sources."""

import argparse

import numpy as np
import onnx
import torch
from torch import nn
from torch.nn import functional

from recipes.photos import add_arguments, aerial_samples
from recipes.verifier.crops import Crops, false_peaks
from recipes.verifier.network import exported
from skysift.detect.network import BUILT_IN
from skysift.detect.runtime import OnnxModel
from skysift.detect.training.fit_network import DetectorNetwork, normalised, weights_of, wire_trunk
from skysift.detect.verifier import MAX_LOG_RATIO, STUDENT_PX, WEIGHTS, student_crop

CROPS, PEAKS_PER_MP = 30_000, 6
EPOCHS, BATCH, LEARNING_RATE = 12, 64, 1.5e-3
WIDTH = 192


class Student(nn.Module):
    """From (n, side, side, 3) BGR bytes to the verifier's three logits, on the `person` network's trunk."""

    def __init__(self) -> None:
        super().__init__()
        weights = weights_of(onnx.load(BUILT_IN["person"]))
        self.trunk = DetectorNetwork({name: each for name, each in weights.items() if "head" not in name})
        self.widen = nn.Sequential(nn.BatchNorm2d(64), nn.Conv2d(64, WIDTH, 1), nn.ReLU())
        self.head = nn.Sequential(nn.Linear(2 * WIDTH, 64), nn.ReLU(), nn.Linear(64, 2))

    def forward(self, crops, measure=False):
        def conv(name, x, stride=1, linear=False):
            layer = self.trunk.convs[name]
            if measure:
                layer.measure(x, stride)
            if self.training:
                return layer(x, stride, linear)
            weight, bias = layer.folded()  # as a plain convolution, which ONNX Runtime runs fastest
            y = functional.conv2d(x, weight, bias, stride, weight.shape[-1] // 2, groups=layer.groups)
            return y if linear else y.relu()

        x = self.widen(wire_trunk(normalised(crops), conv, torch.add)[-1])
        ratios = self.head(torch.cat([x.mean((2, 3)), x[:, :, 1:-1, 1:-1].mean((2, 3))], 1))
        return functional.pad(MAX_LOG_RATIO / 2 * ratios, (1, 0))  # clutter's is 0


def fitted(crops: torch.Tensor, logits: torch.Tensor) -> Student:
    """It learns the verifier's log ratios against clutter, and its classes, which is where a person is lost."""
    student, steps = Student(), EPOCHS * len(crops) // BATCH
    ratios = (logits - logits[:, :1]).clamp(-MAX_LOG_RATIO, MAX_LOG_RATIO)
    with torch.no_grad():
        student(crops[:256], measure=True)
    optimiser = torch.optim.AdamW(student.parameters(), weight_decay=0.02, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, LEARNING_RATE, steps, pct_start=0.1)
    for step in range(steps):
        chosen = torch.randint(len(crops), (BATCH,))
        batch = crops[chosen].rot90(step % 4, (1, 2))
        own = student((batch.flip(1) if step % 8 > 3 else batch).contiguous())
        loss = functional.cross_entropy(own, ratios[chosen].softmax(1))
        loss = loss + 0.3 * functional.smooth_l1_loss(own, ratios[chosen])
        optimiser.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(student.parameters(), 2.0)
        optimiser.step()
        schedule.step()
    return student.eval().requires_grad_(False)


def as_onnx(student: Student) -> onnx.ModelProto:
    return exported(
        student, "crop", torch.zeros((1, STUDENT_PX, STUDENT_PX, 3), dtype=torch.uint8), ["logits"]
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser, coco=False)
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_flush_denormal(True)
    samples, verifier = aerial_samples(options), OnnxModel(WEIGHTS.read_bytes())
    source = Crops(samples, false_peaks(samples, PEAKS_PER_MP), np.random.default_rng(0))
    crops = np.array(list(source.as_scanned(CROPS)))
    logits = np.vstack([verifier.run(["logits"], {"crop": crop})[0] for crop in crops])
    student = fitted(torch.from_numpy(np.array([*map(student_crop, crops)])), torch.from_numpy(logits))
    options.output.write_bytes(as_onnx(student).SerializeToString())


if __name__ == "__main__":
    main()
