"""The verifier: DINOv2-small in 8 bits, and a small head on its features."""

import io
import warnings
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from onnxruntime.quantization import quantize_dynamic
from safetensors.torch import load_file
from torch import nn
from torch.nn import functional

from skysift.detect.verifier import APPEARANCE_SIZE, INPUT_PX

PATCH_PX, WIDTH, HEADS, BLOCKS = 14, 384, 6, 12
PATCHES = INPUT_PX // PATCH_PX  # along a side
FEATURES, HIDDEN = 3 * WIDTH, 128
MEAN, SPREAD = 255 * torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])  # RGB


class Trunk(nn.Module):
    """From a crop's BGR bytes to (1, FEATURES): the class token, and the means of the middle and of all patches."""

    def __init__(self, dinov2: Path) -> None:
        super().__init__()
        self.published = load_file(dinov2)
        first, places = self.published["embeddings.position_embeddings"][0].tensor_split([1])
        places = places.T.unflatten(1, (round(len(places) ** 0.5), -1))[None]
        self.places = functional.interpolate(places, PATCHES, mode="bicubic")[0].flatten(1).T
        self.first = first + self.published["embeddings.cls_token"][0]
        bell = torch.exp(-((torch.arange(PATCHES) - PATCHES // 2) ** 2) / 2)
        middle = torch.outer(bell, bell).flatten()
        self.pooling = torch.stack([middle / middle.sum(), torch.full_like(middle, 1 / len(middle))])

    def linear(self, x, *names, gain=None):
        weight, bias = (
            torch.cat([self.published[f"{n}.{part}"] for n in names]) for part in ("weight", "bias")
        )
        gain = torch.ones_like(bias) if gain is None else self.published[f"{gain}.lambda1"]
        return x @ (weight.flatten(1).T * gain) + bias * gain

    def normed(self, x, name):
        return functional.layer_norm(
            x, [WIDTH], *(self.published[f"{name}.{p}"] for p in ("weight", "bias")), 1e-6
        )

    def forward(self, crop):
        x = ((crop.float().flip(2) - MEAN) / SPREAD).reshape(PATCHES, PATCH_PX, PATCHES, PATCH_PX, 3)
        x = self.linear(
            x.permute(0, 2, 4, 1, 3).reshape(PATCHES**2, -1), "embeddings.patch_embeddings.projection"
        )
        x = torch.cat([self.first, x + self.places])
        for at in (f"encoder.layer.{block}." for block in range(BLOCKS)):
            parts = (f"{at}attention.attention.{part}" for part in ("query", "key", "value"))
            all_three = self.linear(self.normed(x, at + "norm1"), *parts)
            query, key, value = all_three.reshape(-1, 3, HEADS, WIDTH // HEADS).permute(1, 2, 0, 3)
            mixed = (query @ key.transpose(1, 2) * (WIDTH // HEADS) ** -0.5).softmax(2) @ value
            mixed = mixed.transpose(0, 1).reshape(-1, WIDTH)
            x = x + self.linear(mixed, at + "attention.output.dense", gain=at + "layer_scale1")
            wide = functional.gelu(self.linear(self.normed(x, at + "norm2"), at + "mlp.fc1"))
            x = x + self.linear(wide, at + "mlp.fc2", gain=at + "layer_scale2")
        x = functional.layer_norm(x, [WIDTH])
        return torch.cat([x[:1], self.pooling @ x[1:]]).reshape(1, FEATURES)


def quantised_trunk(dinov2: Path) -> onnx.ModelProto:
    """Weights keep 7 bits, since a processor without VNNI would overflow on 8. The first layer stays in floats."""
    model = exported(
        Trunk(dinov2), "crop", torch.zeros((INPUT_PX, INPUT_PX, 3), dtype=torch.uint8), ["features"]
    )
    for node in [node for node in model.graph.node if node.op_type == "Constant"]:
        model.graph.initializer.append(node.attribute[0].t)  # only initialisers are quantised
        model.graph.initializer[-1].name = node.output[0]
        model.graph.node.remove(node)
    first = next(node.name for node in model.graph.node if node.op_type == "MatMul")
    with TemporaryDirectory() as scratch:
        path = Path(scratch, "trunk.onnx")
        quantize_dynamic(
            model, path, ["MatMul"], per_channel=True, reduce_range=True, nodes_to_exclude=[first]
        )
        return onnx.load(path)


class Head(nn.Module):
    """From features to the log likelihoods of clutter, a person and a clue, and a unit vector of appearance."""

    def __init__(self, features: torch.Tensor) -> None:
        super().__init__()
        self.mean, self.spread = features.mean(0), features.std(0)
        self.axes = torch.zeros(FEATURES, APPEARANCE_SIZE)
        self.layers = nn.Sequential(
            nn.Dropout(0.3), nn.Linear(FEATURES, HIDDEN), nn.GELU(), nn.Linear(HIDDEN, 3)
        )

    def forward(self, features):
        x = (features - self.mean) / self.spread
        return self.layers(x), functional.normalize(x @ self.axes)


def joined(trunk: onnx.ModelProto, head: Head) -> onnx.ModelProto:
    last = exported(head.eval(), "features", torch.zeros(1, FEATURES), ["logits", "appearance"])
    last = onnx.compose.add_prefix(last, "head/", rename_outputs=False)
    last.ir_version = trunk.ir_version
    model = onnx.compose.merge_models(trunk, last, [("features", "head/features")])
    del model.graph.value_info[:], model.opset_import[1:]
    return model


def exported(module: nn.Module, name: str, given: torch.Tensor, outputs: list[str]) -> onnx.ModelProto:
    with warnings.catch_warnings(action="ignore"):
        file = io.BytesIO()
        torch.onnx.export(
            module, (given,), file, input_names=[name], output_names=outputs, opset_version=17, dynamo=False
        )
    return onnx.load_from_string(file.getvalue())
