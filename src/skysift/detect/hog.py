"""Histograms of oriented gradients with a linear SVM: the classifier of Teacy et al. (2015), section 4.

The features follow Dalal and Triggs (2005). Sliding the SVM's window over them is a convolution, so a HOG
detector's file is an ONNX graph with one node.
"""

import cv2
import numpy as np
from numpy.typing import NDArray

from skysift.detect.detector import Detector
from skysift.detect.network import NetworkDetector

BINS = 9  # over half a turn
CHANNELS = 4 * BINS
CLIP = 0.2


def hog_features(picture: NDArray, cell_px: int) -> NDArray:
    """Return (rows, columns, 36): each cell's histogram, normalised within each of its four 2 x 2 blocks.

    The BGR picture's sides are whole numbers of cells.
    """
    dx, dy = (cv2.Sobel(picture, cv2.CV_32F, *order, ksize=1) for order in ((1, 0), (0, 1)))
    strongest = (dx * dx + dy * dy).argmax(axis=2)[..., None]
    dx, dy = (np.take_along_axis(part, strongest, axis=2)[..., 0] for part in (dx, dy))
    magnitude, place = np.hypot(dx, dy), np.arctan2(dy, dx) * (BINS / np.pi)
    below = np.floor(place)

    rows, columns = picture.shape[0] // cell_px, picture.shape[1] // cell_px
    row, column = np.ogrid[: picture.shape[0], : picture.shape[1]]
    first_bin = (row // cell_px * columns + column // cell_px) * BINS
    votes = np.zeros(rows * columns * BINS, np.float32)
    for offset, share in enumerate((below + 1 - place, place - below)):
        bins = first_bin + (below.astype(int) + offset) % BINS
        votes += np.bincount(bins.ravel(), (magnitude * share).ravel(), len(votes))
    cells = votes.reshape(rows, columns, BINS) / cell_px**2

    energy = np.pad((cells**2).sum(axis=2), 1, mode="edge")
    # Adding one grey level of gradient keeps a flat patch's noise from looking like structure.
    norms = np.sqrt(energy[:-1, :-1] + energy[:-1, 1:] + energy[1:, :-1] + energy[1:, 1:] + 1)[..., None]
    blocks = [cells / norms[y : y + rows, x : x + columns] for y in (0, 1) for x in (0, 1)]
    return np.minimum(np.concatenate(blocks, axis=2), CLIP)


class HogDetector(NetworkDetector):
    """Scores are the SVM's margins."""

    def adapted(self, resolution_m: float) -> Detector:
        return self  # its window fits one size of target, so a first look at another would tell nothing

    def reduced(self) -> Detector:
        return self

    def _features(self, tile: NDArray) -> NDArray:
        return hog_features(tile, self.card.stride).transpose(2, 0, 1)
