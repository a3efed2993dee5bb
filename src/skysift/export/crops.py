"""A candidate's views as files that carry their own scale."""

import cv2
import numpy as np

from skysift.export.handover import Handover
from skysift.export.wording import round_length
from skysift.search.assessed.candidates import Candidate
from skysift.search.stored.pictures import CROP_SIZES, from_file, to_jpeg

SIDE_PX = 208


def labelled_crops(handover: Handover, candidate: Candidate, most: int) -> list[bytes]:
    """Return the clearest views as JPEGs, each with north and a scale bar drawn under it."""
    side_m = CROP_SIZES * handover.assessment.settings.target.size_m
    bar_m, crops = round_length(side_m / 3), []
    end_px = 6 + round(SIDE_PX * bar_m / side_m)
    strip = np.full((22, SIDE_PX, 3), 255, np.uint8)
    strip[9:13, 6:end_px] = 0
    label = f"{bar_m:g} m  {'SIMULATED' if handover.simulated else 'north up'}"
    cv2.putText(strip, label, (end_px + 5, 15), cv2.FONT_HERSHEY_SIMPLEX, 0.4, (0, 0, 0), 1, cv2.LINE_AA)
    for view in handover.marker_views[candidate.id][:most]:
        picture = cv2.resize(from_file(view.jpeg), (SIDE_PX, SIDE_PX), interpolation=cv2.INTER_CUBIC)
        crops.append(to_jpeg(np.vstack([picture, strip]), 88))
    return crops
