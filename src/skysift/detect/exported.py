"""Users' own YOLO and DETR models, exported to ONNX: run over tiles, with their boxes drawn as a score map.

Such a file hardly says how to read it. So it is run once on a test picture, and refused unless its output has a
known layout and, read that way, gives boxes that lie on the picture.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import cv2
import numpy as np
import yaml
from numpy.typing import NDArray
from scipy.special import expit, logit, softmax

from skysift.detect.boxes import Found, find_in_tiles, peaked_map
from skysift.detect.runtime import OnnxModel
from skysift.detect.target import PERSON
from skysift.errors import InputError

TARGET_PX = 64  # the picture is scaled until the target is this long, which suits most models
DYNAMIC_SIDE_PX = 640
LETTERBOX_GREY = 114
FLOOR = 0.001  # the confidence given to ground with no box
USUAL_CONFIDENCE = 0.25
PERSON_NAMES = {"person", "people", "pedestrian", "human", "swimmer"}
COCO_PERSON = {80: 0, 90: 1, 91: 1}  # by the number of classes, for a model that does not name them
TYPES = {"tensor(float)": np.float32, "tensor(float16)": np.float16}
EXTRA_TYPES = TYPES | {"tensor(int64)": np.int64, "tensor(int32)": np.int32, "tensor(bool)": np.bool_}
EXTRA_INPUTS = {"pixel_mask", "orig_target_sizes"}
IMAGENET_MEAN, IMAGENET_SPREAD = np.array([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]], np.float32)[
    ..., None, None
]
# Rows of output for each pixel of input: one prediction a cell, at strides 8 to 32, with P2 and P6 variants.
CELLS_PER_PX = [sum(4.0**-level for level in range(low, high + 1)) for low in (2, 3) for high in (4, 5, 6)]
MAX_QUERIES = 1000  # of a DETR
MAX_FRACTION = 2.0  # coordinates that all lie below this are fractions of the tile, and not pixels

Outputs = list[NDArray]  # of one picture, so without the batch's axis


@dataclass(frozen=True)
class Layout:
    """How to read a model's outputs."""

    read: Callable[[Outputs], tuple[NDArray, NDArray]]  # (n, 4) boxes, and (n, classes) confidences
    corners: bool = False  # boxes are two corners, and not a centre and a size
    standardised: bool = False  # pixels have ImageNet's mean and spread, and not the range 0 to 1


class ExportedDetector:
    """Reads YOLOv5 and v7, v8 and 11, end-to-end exports such as v10 and 26, and DETR and its descendants.

    For a target of a person's size it finds its classes for people, and for another size its other classes.
    A model that has no such class finds all that it has.
    """

    def __init__(self, model: bytes, metadata: dict[str, str], target_size_m: float) -> None:
        self.target_size_m = target_size_m
        self.resolution_m = self.native_resolution_m = target_size_m / TARGET_PX
        self.threshold = float(logit(USUAL_CONFIDENCE))
        self._model = OnnxModel(model)
        inputs = self._model.inputs
        self._extras = [item for item in inputs if item.name in EXTRA_INPUTS and item.type in EXTRA_TYPES]
        images = [item for item in inputs if item not in self._extras]
        shape = images[0].shape if len(images) == 1 else []
        if len(shape) != 4 or images[0].type not in TYPES or _fixed(shape[1], 3) not in (1, 3):
            found = ", ".join(f"{item.type} {item.shape}" for item in inputs)
            raise InputError(
                f"not a YOLO or DETR detector: it takes {found}, not (batch, 3, height, width) floats."
            )
        if (task := metadata.get("task", "detect")) != "detect":
            raise InputError(f"a model for the task '{task}'; only 'detect' models are read.")
        self._input = images[0]
        self._batch, self.thermal = _fixed(shape[0], 1), shape[1] == 1
        trained = np.broadcast_to(_parsed(metadata, "imgsz") or DYNAMIC_SIDE_PX, 2)
        self._height, self._width = (_fixed(shape[2 + axis], int(trained[axis])) for axis in (0, 1))

        names = _parsed(metadata, "names") or {}
        names = names if isinstance(names, dict) else dict(enumerate(names))
        blotches = np.random.default_rng(0).integers(0, 256, (20, 20, 3), np.uint8)
        outputs = self._run(cv2.resize(blotches, (self._width, self._height)), standardised=False)
        batched = [each[0] for each in outputs if len(each) == self._batch]
        layout = _layout_of(batched, self._height * self._width, len(names))
        if layout is None or len(batched) < len(outputs):
            shapes = ", ".join(str(each.shape) for each in outputs)
            raise InputError(
                f"not a YOLO or DETR detector: its output has the shape {shapes}. Those read are (batch, 4 + "
                "classes, cells), (batch, 3 x cells, 5 + classes), (batch, boxes, 6) and (batch, boxes, 4 + classes), "
                "with confidences from 0 to 1; logits and boxes; and labels, boxes and scores."
            )
        self._layout = layout
        boxes, confidences = self._read(outputs)
        self._check(boxes[boxes.any(axis=1)])  # rows of zeros are padding

        if not names and (person := COCO_PERSON.get(confidences.shape[1])) is not None:
            names = dict.fromkeys(range(confidences.shape[1]), "object") | {person: "person"}
        people = target_size_m == PERSON.size_m
        wanted = {key: name for key, name in names.items() if (str(name).lower() in PERSON_NAMES) == people}
        self._classes = [int(index) for index in wanted]
        self.target = ", ".join(dict.fromkeys(map(str, (wanted or names).values()))) or "object"

    def score(self, picture: NDArray) -> NDArray:
        boxes, logits = find_in_tiles(picture, (self._height, self._width), 2 * TARGET_PX, self._find)
        return peaked_map(boxes, logits, logit(FLOOR), *picture.shape[:2])

    def _find(self, tile: NDArray) -> Found:
        boxes, confidences = self._read(self._run(tile, self._layout.standardised))
        # A model that drops its weak boxes may have given none on the test picture.
        self._check(boxes[confidences.max(axis=1, initial=0) > USUAL_CONFIDENCE])
        wanted = np.isin(np.arange(confidences.shape[1]), self._classes) | (not self._classes)
        confidence = confidences[:, wanted].max(axis=1, initial=0)
        kept = (confidence > FLOOR) & (boxes[:, 2:] > 0).all(axis=1)
        return boxes[kept], logit(confidence[kept].clip(max=0.9999))

    def _run(self, tile: NDArray, standardised: bool) -> list[NDArray]:
        below, beside = self._height - tile.shape[0], self._width - tile.shape[1]
        tile = cv2.copyMakeBorder(tile, 0, below, 0, beside, cv2.BORDER_CONSTANT, value=[LETTERBOX_GREY] * 3)
        planes = (
            cv2.cvtColor(tile, cv2.COLOR_BGR2GRAY)[None] if self.thermal else tile.transpose(2, 0, 1)[::-1]
        ) / np.float32(255)
        if standardised and not self.thermal:
            planes = (planes - IMAGENET_MEAN) / IMAGENET_SPREAD
        feed = {self._input.name: planes.astype(TYPES[self._input.type])}
        for item in self._extras:
            if item.name == "pixel_mask":
                value = np.ones((_fixed(item.shape[1], self._height), _fixed(item.shape[2], self._width)))
            else:
                value = np.array([self._width, self._height])
            feed[item.name] = value.astype(EXTRA_TYPES[item.type])
        batches = {name: np.repeat(value[None], self._batch, axis=0) for name, value in feed.items()}
        return [np.array(each, np.float32, ndmin=1) for each in self._model.run(None, batches)]

    def _read(self, outputs: list[NDArray]) -> tuple[NDArray, NDArray]:
        """Return (n, 4) centres and sizes in pixels, and (n, classes) confidences."""
        boxes, confidences = self._layout.read([each[0] for each in outputs])
        if np.abs(boxes).max(initial=0) < MAX_FRACTION:
            boxes = boxes * np.tile([self._width, self._height], 2)
        if self._layout.corners:
            boxes = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
        if not (np.isfinite(boxes).all() and _are_fractions(confidences)):
            raise InputError(
                "the detector gives confidences that are not from 0 to 1, or boxes that are not numbers."
            )
        return boxes, confidences

    def _check(self, boxes: NDArray) -> None:
        """Refuse boxes that cannot be what the model meant: most have no size, or lie off the tile."""
        places = boxes[:, :2] / (self._width, self._height)
        sound = (np.abs(places - 0.5) < 0.6).all(axis=1) & (boxes[:, 2:] >= 1).all(axis=1)
        # Offsets from a grid, which some exports leave for the caller to add, all lie in one corner.
        if 2 * sound.sum() < len(boxes) or (len(boxes) > MAX_QUERIES and np.quantile(places, 0.95) < 0.05):
            raise InputError(
                "the detector's boxes cannot be read: they are neither pixels nor fractions of its input. "
                "Export it with its boxes decoded."
            )


def _layout_of(outputs: Outputs, pixels: int, classes: int) -> Layout | None:
    """Tell the layouts apart by their shapes and values. `classes` is the number that are named, or 0."""
    if not outputs or not all(each.ndim for each in outputs):
        return None
    first, second = (*outputs, np.zeros(0))[:2]
    lists = [index for index, each in enumerate(outputs) if each.ndim == 1]
    if len(outputs) == 3 and len(lists) == 2:
        return _lists_layout(outputs, lists)
    if first.ndim != 2:
        return None
    if second.ndim == 2 and len(first) == len(second) and 4 in (first.shape[1], second.shape[1]):
        return _queries_layout(outputs[:2])
    cells, (rows, columns) = {round(fraction * pixels) for fraction in CELLS_PER_PX}, first.shape
    if columns in cells and rows > 4 and classes in (0, rows - 4) and _are_fractions(first[4:]):
        return Layout(lambda each: (each[0][:4].T, each[0][4:].T))
    if rows / 3 in cells and columns > 5 and classes in (0, columns - 5) and _are_fractions(first[:, 4:]):
        return Layout(lambda each: (each[0][:, :4], each[0][:, 5:] * each[0][:, 4:5]))
    if columns == 6 and _are_fractions(first[:, 4]) and _are_labels(first[:, 5]):
        return Layout(
            lambda each: (each[0][:, :4], _by_class(each[0][:, 5], each[0][:, 4])), _are_corners(first[:, :4])
        )
    if rows <= MAX_QUERIES and columns > 4 and classes in (0, columns - 4) and _are_fractions(first):
        return Layout(lambda each: (each[0][:, :4], each[0][:, 4:]), _are_corners(first[:, :4]))
    return None


def _queries_layout(outputs: Outputs) -> Layout | None:
    """A DETR's own outputs: each query's logits, and its box as fractions, in either order."""
    for at in (1, 0):
        boxes, logits = outputs[at], outputs[1 - at]
        if boxes.shape[1] == 4 and np.abs(boxes).max() < MAX_FRACTION and not _are_fractions(logits):
            # The first DETR and YOLOS have a last class for "nothing". Their descendants score each class alone.
            nothing = logits.shape[1] > 1 and np.mean(logits.argmax(axis=1) == logits.shape[1] - 1) > 0.5
            nothing = bool(nothing and np.median(logits[:, -1]) > 0)
            # RT-DETR and D-FINE alone take plain pixels. RF-DETR has its boxes first.
            standardised = nothing or at == 0 or logits.shape[1] == 91
            return Layout(partial(_read_queries, at, nothing), _are_corners(boxes), standardised)
    return None


def _read_queries(boxes_at: int, nothing: bool, outputs: Outputs) -> tuple[NDArray, NDArray]:
    logits = outputs[1 - boxes_at]
    return outputs[boxes_at], softmax(logits, axis=1)[:, :-1] if nothing else expit(logits)


def _lists_layout(outputs: Outputs, lists: list[int]) -> Layout | None:
    """Labels, boxes and scores, in any order, as RT-DETR and D-FINE export themselves."""
    boxes = 3 - sum(lists)
    for labels, scores in (lists, lists[::-1]):
        alike = outputs[boxes].shape == (len(outputs[labels]), 4) == (len(outputs[scores]), 4)
        if (
            alike
            and _are_labels(outputs[labels])
            and _are_fractions(outputs[scores])
            and (outputs[scores] % 1).any()
        ):
            return Layout(partial(_read_lists, boxes, labels, scores), _are_corners(outputs[boxes]))
    return None


def _read_lists(boxes: int, labels: int, scores: int, outputs: Outputs) -> tuple[NDArray, NDArray]:
    return outputs[boxes], _by_class(outputs[labels], outputs[scores])


def _by_class(labels: NDArray, confidence: NDArray) -> NDArray:
    """Labels do not say how many classes there are. One in the upper half of COCO's is taken to mean those 80."""
    count = int(labels.max(initial=0)) + 1
    return (labels[:, None] == np.arange(80 if 40 < count < 80 else count)) * confidence[:, None]


def _are_corners(boxes: NDArray) -> bool:
    """A second corner lies beyond the first. Sizes do not all exceed their centres."""
    return bool((boxes[:, 2:] >= boxes[:, :2]).all(axis=1).sum() >= 0.9 * len(boxes))


def _are_fractions(values: NDArray) -> bool:
    return bool(((values >= -1e-3) & (values <= 1.001)).all())


def _are_labels(values: NDArray) -> bool:
    return bool(((values % 1 == 0) & (values >= -1) & (values < 10_000)).all())


def _fixed(dimension: int | str | None, default: int) -> int:
    return dimension if isinstance(dimension, int) and dimension > 0 else default


def _parsed(metadata: dict[str, str], key: str) -> Any:
    """Exporters write Python lists and dicts, which YAML reads without evaluating anything."""
    try:
        return yaml.safe_load(metadata.get(key, ""))
    except yaml.YAMLError as error:
        raise InputError(f"cannot read '{key}' in its metadata.") from error
