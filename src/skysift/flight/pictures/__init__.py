"""From live pictures to looks on the chart and frames in the search."""

from skysift.flight.pictures.eye import PictureEye
from skysift.flight.pictures.lookout import Lookout

__all__ = ["Lookout", "PictureEye"]
