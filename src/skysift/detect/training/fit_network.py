"""The detector network in PyTorch, its pretrained trunk, and its training."""

import math
import zipfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from safetensors import SafetensorError
from safetensors.numpy import load_file
from scipy import linalg
from torch import Tensor, nn
from torch.nn import functional

from skysift.detect.detector_files import read_model
from skysift.detect.network import BUILT_IN, ModelCard, NetworkDetector
from skysift.detect.training.augmentation import Crop, Cropper, centre_map, relight
from skysift.detect.training.dataset import TrainingSample
from skysift.detect.training.evaluate import false_peaks
from skysift.detect.training.fit_hog import make_model
from skysift.errors import InputError
from skysift.files import replacing
from skysift.parallel import Progress

T = TypeVar("T")

PIXEL_MEAN, PIXEL_SCALE = 114.0, 58.0
HEAD_WIDTH = 32
EMPTY_LOGIT = -4.0

BATCH_NORM_EPSILON = 1e-5

CHECKPOINT_VERSION = 1
SHEET = 4  # a batch is one sheet of 4 x 4 crops, so that few crops feel the padding at its edge
LEARNING_RATE = 1.5e-3
TRUNK_RATE = 0.4  # of the head's: the trunk's features are worth keeping
HEAD_FIRST = 0.05  # of the steps
ROUND_STEPS = 500  # between checkpoints, and between searches for false peaks
SEARCHED_PX, NEW_FALSE_PEAKS, KEPT_FALSE_PEAKS = 50e6, 200, 1400


# The network: the early blocks of a thinned MobileNetV2, and a head that draws a map of centres.
#
# `_wire` states the layers once. PyTorch runs them for training, and `export` writes them as ONNX.


Weights = dict[str, NDArray]  # "layer.weight" and "layer.bias"


@dataclass(frozen=True)
class BlockSpec:
    """An inverted residual block: widen, filter each channel, narrow."""

    name: str
    hidden: int
    stride: int


STAGES = (
    (BlockSpec("1_0", 64, 2), BlockSpec("1_1", 48, 1)),
    (BlockSpec("2_0", 96, 2), BlockSpec("2_1", 144, 1), BlockSpec("2_2", 144, 1)),
    (BlockSpec("3_0", 192, 2), BlockSpec("3_1", 320, 1), BlockSpec("3_2", 320, 1)),
)


def wire_trunk(pixels: T, conv: Callable[..., T], add: Callable[[T, T], T]) -> list[T]:
    """Return features at strides of 4, 8 and 16. `conv` takes a name, an input, `stride` and `linear`."""
    x = conv("0_narrow", conv("0_filter", conv("stem", pixels, stride=2)), linear=True)
    levels = []
    for stage in STAGES:
        for block in stage:
            hidden = conv(f"{block.name}_filter", conv(f"{block.name}_widen", x), stride=block.stride)
            change = conv(f"{block.name}_narrow", hidden, linear=True)
            x = add(x, change) if block.stride == 1 else change
        levels.append(x)
    return levels


def _wire(pixels: T, conv: Callable[..., T], add: Callable[[T, T], T], enlarge: Callable[[T], T]) -> T:
    """Return logits at a quarter of the size."""
    levels = wire_trunk(pixels, conv, add)
    x = conv("head16_mix", conv("head16_widen", levels[2]), linear=True)
    x = add(enlarge(x), conv("head8_side", levels[1], linear=True))
    x = conv("head8_mix", conv("head8_widen", conv("head8_filter", x, linear=True)), linear=True)
    x = add(enlarge(x), conv("head4_side", levels[0], linear=True))
    x = conv("head4_mix", conv("head4_filter", x))
    return conv("head_logits", x, linear=True)


def _with_new_head(trunk: Weights, stride: int, rng: np.random.Generator) -> Weights:
    """Add the head's layers where `trunk` lacks them, and always a new last one."""
    width, wide = HEAD_WIDTH, 3 * HEAD_WIDTH
    fine, middle, coarse = (len(trunk[f"{stage[-1].name}_narrow.bias"]) for stage in STAGES)
    shapes = {
        "head16_widen": (2 * wide, coarse, 1, 1),
        "head16_mix": (width, 2 * wide, 1, 1),
        "head8_side": (width, middle, 1, 1),
        "head8_filter": (width, 1, 3, 3),
        "head8_widen": (wide, width, 1, 1),
        "head8_mix": (width, wide, 1, 1),
        "head4_side": (width, fine, 1, 1),
        "head4_filter": (width, 1, 3, 3),
        "head4_mix": (width, width, 1, 1),
    }
    head = {}
    for name, shape in shapes.items():
        gain = (
            0.12 if name in ("head16_widen", "head8_side", "head4_side") else 1.2
        )  # trunk outputs are large
        head[f"{name}.weight"] = rng.normal(0, gain / np.sqrt(np.prod(shape[1:])), shape)
        head[f"{name}.bias"] = np.zeros(shape[0])
    outputs = (4 // stride) ** 2  # at stride 2, each cell gives its four quarters
    last = {
        "head_logits.weight": rng.normal(0, 0.03, (1, width, 1, 1)).repeat(outputs, axis=0),
        "head_logits.bias": np.full(outputs, EMPTY_LOGIT),
    }
    return {name: array.astype(np.float32) for name, array in (head | trunk | last).items()}


class Conv(nn.Module):
    """A convolution whose change is learnt in units of its input's and output's spread.

    That conditions the problem much as batch normalisation does, which would cost a third of a CPU's time.
    """

    start_weight: Tensor
    start_bias: Tensor
    input_mean: Tensor
    input_spread: Tensor
    output_spread: Tensor

    def __init__(self, weight: NDArray, bias: NDArray) -> None:
        super().__init__()
        self.register_buffer("start_weight", torch.tensor(weight))
        self.register_buffer("start_bias", torch.tensor(bias))
        self.register_buffer("input_mean", torch.zeros(weight.shape))
        self.register_buffer("input_spread", torch.ones(weight.shape))
        self.register_buffer("output_spread", torch.ones(bias.shape))
        self.weight_change = nn.Parameter(torch.zeros(weight.shape))
        self.bias_change = nn.Parameter(torch.zeros(bias.shape))
        self.groups = len(weight) if weight.shape[1] == 1 else 1

    def folded(self) -> tuple[Tensor, Tensor]:
        change = self.weight_change * (self.output_spread.view(-1, 1, 1, 1) / self.input_spread)
        shift = self.bias_change * self.output_spread - (change * self.input_mean).sum((1, 2, 3))
        return self.start_weight + change, self.start_bias + shift

    def forward(self, x: Tensor, stride: int = 1, linear: bool = False) -> Tensor:
        weight, bias = self.folded()
        if weight.shape[-1] > 1:
            y = functional.conv2d(x, weight, bias, stride, padding=1, groups=self.groups)
            return y if linear else y.relu_()
        # As a matrix product, a 1 x 1 convolution takes half the time on a CPU.
        y = functional.linear(x.permute(0, 2, 3, 1).flatten(0, 2), weight.flatten(1), bias)
        return (y if linear else y.relu_()).unflatten(0, (len(x), *x.shape[2:])).permute(0, 3, 1, 2)

    def measure(self, x: Tensor, stride: int) -> None:
        """Take the units from a typical input."""
        shape = (1, -1, 1, 1) if self.groups == 1 else (-1, 1, 1, 1)
        spread = x.std((0, 2, 3))
        self.input_mean[:] = x.mean((0, 2, 3)).view(shape)
        self.input_spread[:] = (spread + 0.3 * spread.mean() + 1e-3).view(shape)
        self.output_spread[:] = self(x, stride, linear=True).std((0, 2, 3)).clamp(min=0.5)


class DetectorNetwork(nn.Module):
    def __init__(self, weights: Weights) -> None:
        super().__init__()
        names = sorted({name.partition(".")[0] for name in weights})
        self.convs = {name: Conv(weights[f"{name}.weight"], weights[f"{name}.bias"]) for name in names}
        self.layers = nn.ModuleDict(self.convs)

    def forward(self, pictures: Tensor, measure: bool = False) -> Tensor:
        """Return (n, rows, columns) logits for (n, height, width, 3) BGR bytes."""

        def conv(name: str, x: Tensor, stride: int = 1, linear: bool = False) -> Tensor:
            if measure:
                self.convs[name].measure(x, stride)
            return self.convs[name](x, stride, linear)

        logits = _wire(
            normalised(pictures), conv, torch.add, lambda x: functional.interpolate(x, scale_factor=2)
        )
        return functional.pixel_shuffle(logits, round(logits.shape[1] ** 0.5))[:, 0]

    @torch.no_grad()
    def weights(self) -> Weights:
        return {
            f"{name}.{part}": tensor.cpu().numpy()
            for name, conv in self.convs.items()
            for part, tensor in zip(("weight", "bias"), conv.folded(), strict=True)
        }


def normalised(pictures: Tensor) -> Tensor:
    return (pictures.permute(0, 3, 1, 2).float() - PIXEL_MEAN) / PIXEL_SCALE


def export(weights: Weights) -> onnx.ModelProto:
    """Write the network as a graph from (1, height, width, 3) BGR bytes to (1, 1, rows, columns) logits."""
    nodes: list[onnx.NodeProto] = []

    def node(operator: str, *inputs: str, **attributes: Any) -> str:
        nodes.append(helper.make_node(operator, inputs, [f"x{len(nodes)}"], **attributes))
        return nodes[-1].output[0]

    def conv(name: str, x: str, stride: int = 1, linear: bool = False) -> str:
        outputs, inputs, side, _ = weights[f"{name}.weight"].shape
        layout = {"strides": [stride] * 2, "pads": [side // 2] * 4, "group": outputs if inputs == 1 else 1}
        y = node("Conv", x, f"{name}.weight", f"{name}.bias", **layout)
        return y if linear else node("Relu", y)

    def enlarge(x: str) -> str:
        return node(
            "Resize", x, "", "twice", coordinate_transformation_mode="asymmetric", nearest_mode="floor"
        )

    pixels = node("Cast", node("Transpose", "input", perm=[0, 3, 1, 2]), to=onnx.TensorProto.FLOAT)
    pixels = node("Div", node("Sub", pixels, "mean"), "scale")
    logits = _wire(pixels, conv, lambda a, b: node("Add", a, b), enlarge)
    node("DepthToSpace", logits, blocksize=round(len(weights["head_logits.bias"]) ** 0.5))
    constants = {"twice": [1, 1, 2, 2], "mean": PIXEL_MEAN, "scale": PIXEL_SCALE}
    return make_model(nodes, weights | constants, onnx.TensorProto.UINT8, [1, "height", "width", 3])


def weights_of(model: onnx.ModelProto) -> Weights:
    """The inverse of `export`."""
    return {item.name: numpy_helper.to_array(item) for item in model.graph.initializer if "." in item.name}


# Thinning an ImageNet MobileNetV2 into the network's trunk.


@torch.no_grad()
def thinned_mobilenet(path: Path, pictures: NDArray) -> Weights:
    """Read timm's `mobilenetv2_100`, and keep the hidden channels that matter most on `pictures`.

    Each block is then refitted by least squares to give what the whole block gave.
    """
    try:
        layers = _folded_layers(load_file(path))
    except (SafetensorError, KeyError) as error:
        raise InputError(f"{path}: not the safetensors file of timm's mobilenetv2_100 ({error}).") from error

    def run(name: str, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        return Conv(*layers[name])(x, stride, linear=name.endswith("narrow"))

    def original(name: str, x: torch.Tensor, stride: int = 1) -> torch.Tensor:
        return run(name, x, stride).clamp_(max=6)  # MobileNetV2 has ReLU6, which is slower to train

    pixels = normalised(torch.tensor(pictures))
    whole = run("0_narrow", original("0_filter", original("stem", pixels, 2)))
    thin = run("0_narrow", run("0_filter", run("stem", pixels, 2)))
    for block in (block for stage in STAGES for block in stage):
        widen, spatial, narrow = (f"{block.name}_{part}" for part in ("widen", "filter", "narrow"))
        residual = block.stride == 1
        whole = run(narrow, original(spatial, original(widen, whole), block.stride)) + (
            whole if residual else 0
        )
        hidden = run(spatial, run(widen, thin), block.stride)
        inputs, wanted = _rows(hidden), _rows(whole - thin if residual else whole)
        centred = inputs - inputs.mean(axis=0)
        influence = np.linalg.norm(layers[narrow][0][:, :, 0, 0], axis=0)
        keep = np.sort(linalg.qr(centred * influence, mode="r", pivoting=True)[1][: block.hidden])
        gram = centred[:, keep].T @ centred[:, keep] + 1e-3 * len(inputs) * np.eye(len(keep))
        weight = np.linalg.solve(gram, centred[:, keep].T @ wanted).T
        bias = wanted.mean(axis=0) - weight @ inputs[:, keep].mean(axis=0)
        layers[narrow] = (weight[:, :, None, None].astype(np.float32), bias.astype(np.float32))
        for name in (widen, spatial):
            layers[name] = (layers[name][0][keep], layers[name][1][keep])
        thin = run(narrow, hidden[:, keep.tolist()]) + (thin if residual else 0)
    return {
        f"{name}.{part}": array
        for name, layer in layers.items()
        for part, array in zip(("weight", "bias"), layer, strict=True)
    }


def _folded_layers(stored: Weights) -> dict[str, tuple[NDArray, NDArray]]:
    def fold(conv: str, norm: str) -> tuple[NDArray, NDArray]:
        gain = stored[f"{norm}.weight"] / np.sqrt(stored[f"{norm}.running_var"] + BATCH_NORM_EPSILON)
        bias = stored[f"{norm}.bias"] - gain * stored[f"{norm}.running_mean"]
        weight = stored[f"{conv}.weight"] * gain[:, None, None, None]
        # Dead channels hold denormal numbers, on which a CPU is many times slower.
        return np.where(np.abs(weight) < 1e-12, 0, weight), bias

    rgb_weight, bias = fold("conv_stem", "bn1")
    layers = {
        "stem": (rgb_weight[:, ::-1].copy(), bias),
        "0_filter": fold("blocks.0.0.conv_dw", "blocks.0.0.bn1"),
        "0_narrow": fold("blocks.0.0.conv_pw", "blocks.0.0.bn2"),
    }
    for block in (block for stage in STAGES for block in stage):
        prefix = "blocks." + block.name.replace("_", ".")
        for index, (ours, theirs) in enumerate({"widen": "pw", "filter": "dw", "narrow": "pwl"}.items(), 1):
            layers[f"{block.name}_{ours}"] = fold(f"{prefix}.conv_{theirs}", f"{prefix}.bn{index}")
    return layers


def _rows(features: torch.Tensor) -> NDArray:
    return features.permute(0, 2, 3, 1).flatten(0, 2).double().numpy()


# Fitting the network: the head first and then every layer, as in Lu et al. (2018), section IV.


Dress = Callable[[Crop, np.random.Generator], None]  # adds drawn things to a crop


def fit_network(
    samples: list[TrainingSample],
    card: ModelCard,
    *,
    steps: int,
    backbone: Path | None,
    dress: Dress | None,
    checkpoint: Path,
    run_id: str,
    progress: Progress,
) -> onnx.ModelProto:
    """Train, going on from `checkpoint` if it exists. Without a `backbone`, start from a built-in network."""
    cropper = Cropper(samples, card.target_px)

    def sheet(rng: np.random.Generator) -> list[NDArray]:
        """Return a batch's picture, wanted map and weights."""
        parts = []
        for kind in rng.permutation(SHEET**2) % 3:
            crop = cropper.draw(kind, rng)
            if dress:
                dress(crop, rng)
            parts.append((relight(crop.picture, rng, thermal=card.thermal), *centre_map(crop, card.stride)))
        return [
            np.vstack([np.hstack(part[row * SHEET : (row + 1) * SHEET]) for row in range(SHEET)])[None]
            for part in zip(*parts, strict=True)
        ]

    rng = np.random.default_rng(0)
    network = _first_network(np.concatenate([sheet(rng)[0] for _ in range(10)]), card, backbone, rng)
    device = torch.device(torch.accelerator.current_accelerator(check_available=True) or "cpu")
    network.to(device)
    head = [value for name, value in network.layers.named_parameters() if name.startswith("head")]
    trunk = [value for name, value in network.layers.named_parameters() if not name.startswith("head")]
    optimiser = torch.optim.AdamW(
        [{"params": head}, {"params": trunk}], betas=(0.9, 0.99), weight_decay=0.02, fused=True
    )
    done = _resume(checkpoint, run_id, network, optimiser, cropper) if checkpoint.exists() else 0
    head_steps = math.ceil(HEAD_FIRST * steps)

    for first in range(done, steps, ROUND_STEPS):
        rng = np.random.default_rng([1, first])
        if first:
            detector = NetworkDetector(export(network.weights()).SerializeToString(), card)
            new = false_peaks(detector, samples, card.target_size_m, rng, SEARCHED_PX)[:NEW_FALSE_PEAKS]
            cropper.false_peaks = (new + cropper.false_peaks)[:KEPT_FALSE_PEAKS]
        last = min(first + ROUND_STEPS, steps)
        for step in range(first, last):
            rate = LEARNING_RATE * min(1, (step + 1) / 30, 1.5 * (1 - step / steps))
            optimiser.param_groups[0]["lr"] = rate
            optimiser.param_groups[1]["lr"] = (
                rate * TRUNK_RATE * np.clip((step - head_steps) / 100, 0, 1).item()
            )
            for parameter in trunk:
                parameter.requires_grad = step >= head_steps
            picture, wanted, weight = (torch.from_numpy(part).to(device) for part in sheet(rng))
            optimiser.zero_grad()
            _loss(network(picture), wanted, weight).backward()
            torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
            optimiser.step()
            progress("Training, resumed" if done else "Training", step + 1, steps)
        _save(checkpoint, run_id, last, network, optimiser, cropper)
    return export(network.weights())


def _first_network(
    pictures: NDArray, card: ModelCard, backbone: Path | None, rng: np.random.Generator
) -> DetectorNetwork:
    if backbone:
        start = thinned_mobilenet(backbone, pictures)
    else:
        start = weights_of(read_model(BUILT_IN["person-thermal" if card.thermal else "person"]))
    network = DetectorNetwork(_with_new_head(start, card.stride, rng))
    with torch.no_grad():
        network(torch.from_numpy(pictures), measure=True)
    return network


def _loss(logits: torch.Tensor, wanted: torch.Tensor, weight: torch.Tensor) -> torch.Tensor:
    """Quality focal loss (Li et al., 2020): cross-entropy that passes over cells already about right."""
    entropy = functional.binary_cross_entropy_with_logits(logits, wanted, reduction="none")
    return (weight * (logits.sigmoid() - wanted).square() * entropy).sum() / SHEET**2


def _save(
    path: Path,
    run_id: str,
    done: int,
    network: DetectorNetwork,
    optimiser: torch.optim.Optimizer,
    cropper: Cropper,
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for index, moments in optimiser.state_dict()["state"].items():
        tensors |= {f"optimiser/{index}/{name}": tensor for name, tensor in moments.items()}
    arrays = {name: tensor.cpu().numpy() for name, tensor in tensors.items()}
    with replacing(path) as scratch, scratch.open("wb") as file:
        np.savez(file, version=CHECKPOINT_VERSION, run=run_id, done=done, peaks=cropper.false_peaks, **arrays)


def _resume(
    path: Path, run_id: str, network: DetectorNetwork, optimiser: torch.optim.Optimizer, cropper: Cropper
) -> int:
    """Restore what `_save` wrote, and return the number of steps done."""
    try:
        with np.load(path, allow_pickle=False) as file:
            stored = dict(file)
    except (ValueError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: this checkpoint is damaged. Delete it to start again.") from error
    if stored.get("version") != CHECKPOINT_VERSION or stored.get("run") != run_id:
        raise InputError(f"{path} is from a run with other data or options. Delete it to start again.")
    network.load_state_dict({name: torch.tensor(stored[f"network/{name}"]) for name in network.state_dict()})
    state = optimiser.state_dict()
    for key in (key for key in stored if key.startswith("optimiser/")):
        _, index, name = key.split("/")
        state["state"].setdefault(int(index), {})[name] = torch.tensor(stored[key])
    optimiser.load_state_dict(state)
    cropper.false_peaks = [(int(index), x, y) for index, x, y in stored["peaks"]]
    return int(stored["done"])
