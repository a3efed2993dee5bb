"""A controller's live stream, made by moving a window over a photo."""

import subprocess
from dataclasses import dataclass
from fractions import Fraction
from functools import partial

import av
import cv2
import numpy as np

from skysift.flight.cameras import LivePicture, pixels_of
from skysift.ingest.tags import Tags

FPS, BITS_A_PIXEL = 10, 0.12  # 2.5 Mbit/s at 1080p


@dataclass(frozen=True)
class Window:
    """A view of a photo: its middle and width in the photo's pixels, its turn, and how much its top recedes."""

    x: float
    y: float
    width: float
    turn_deg: float = 0.0
    keystone: float = 0.0

    def matrix(self, size):
        """Return the homography from the photo's pixels to those of a picture of this width and height."""
        flat = np.vstack([cv2.getRotationMatrix2D((0, 0), self.turn_deg, size[0] / self.width), (0, 0, 1)])
        tilt = np.array([[1, 0, 0], [0, 1, 0], [0, -self.keystone / size[1], 1]])
        return _shift(size[0] / 2, size[1] / 2) @ tilt @ flat @ _shift(-self.x, -self.y)

    def place(self, pixel, size):
        """Return where a pixel of the photo lies, as fractions of the picture."""
        return cv2.perspectiveTransform(np.array([[pixel]], float), self.matrix(size))[0, 0] / size

    def of(self, photo, size):
        return cv2.warpPerspective(photo, self.matrix(size), size, borderMode=cv2.BORDER_REFLECT)


def _shift(x, y):
    return np.array([[1, 0, x], [0, 1, y], [0, 0, 1]], float)


def between(start, end, seconds, fps=FPS):
    """Return the windows of a steady move."""
    steps = np.linspace(*(list(vars(each).values()) for each in (start, end)), round(seconds * fps))
    return [Window(*step) for step in steps.tolist()]


def hover(window, seconds, rng, fps=FPS):
    """Return the windows of a drone that sways by about 1% of its view."""
    time_s = np.arange(round(seconds * fps))[:, None] / fps
    sway = np.sin(time_s * rng.uniform(0.3, 1.2, 4) + rng.uniform(0, 6, 4)) * [*[0.01 * window.width] * 3, 2]
    return [Window(*row, window.keystone) for row in (sway + list(vars(window).values())[:4]).tolist()]


def with_overlays(picture, time_s):
    """Draw a controller's status bar, figures, record button and a map inset whose contents scroll, in place."""
    unit, (rows, columns) = picture.shape[1] / 100, picture.shape[:2]

    def at(x, y):
        return round(x * unit) % columns, round(y * unit) % rows

    picture[: round(3.5 * unit)] //= 3
    for words, x, y in (
        ("N Mode   RC 100%   GPS 23", 2, 2.5),
        (f"H {60 + time_s % 7:.1f} m  D {8 * time_s:.0f} m", 22, -2),
    ):
        cv2.putText(
            picture, words, at(x, y), cv2.FONT_HERSHEY_SIMPLEX, unit / 18, (255,) * 3, round(unit / 9)
        )
    cv2.circle(picture, at(-4, 28), round(2 * unit), (255, 255, 255), round(unit / 5))
    cv2.circle(picture, at(-4, 28), round(1.4 * unit), (40, 40, 235), -1)
    (left, top), (right, bottom) = at(1, -13), at(19, -1)
    inset = picture[top:bottom, left:right]
    inset[:] = (205, 222, 215)
    for k in range(4):
        x = round((5 * k + time_s / 3) % 18 * unit)
        cv2.line(inset, (x, 0), (x + round(3 * unit), len(inset)), (255, 255, 255), round(unit / 3))
    cv2.circle(
        inset, (round((4 + time_s / 3 % 10) * unit), round(6 * unit)), round(0.6 * unit), (230, 120, 20), -1
    )
    cv2.rectangle(picture, (left, top), (right, bottom), (30, 30, 30), round(unit / 5))
    return picture


def is_clear(at):
    """Whether a place, in fractions, is in the picture and not under the status bar or the inset."""
    x, y = at
    return 0.01 < x < 0.99 and 0.07 < y < 0.99 and not (x < 0.2 and y > 0.76)


def encode(pictures, path, fps=FPS):
    """Write BGR pictures as H.264 in FLV, at a steady bit rate, with no B-frames and a key frame every 2 s."""
    with av.open(str(path), "w", "flv") as container:
        stream = None
        for index, picture in enumerate(pictures):
            if stream is None:
                rate = round(BITS_A_PIXEL * FPS * picture.shape[0] * picture.shape[1])
                options = {"preset": "superfast", "tune": "zerolatency", "g": str(2 * fps), "threads": "1"}
                stream = container.add_stream(
                    "libx264", fps, options | {"maxrate": str(rate), "bufsize": str(rate)}
                )
                codec = stream.codec_context
                codec.height, codec.width, codec.bit_rate = *picture.shape[:2], rate
            frame = av.VideoFrame.from_ndarray(cv2.cvtColor(picture, cv2.COLOR_BGR2YUV_I420), "yuv420p")
            frame.pts, frame.time_base = index, Fraction(1, fps)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def played(path, every=1):
    """Yield the index and the `LivePicture` of every so many frames, timed by the stream's own clock."""
    with av.open(str(path)) as container:
        for index, frame in enumerate(container.decode(video=0)):
            if index % every == 0:
                yield (
                    index,
                    LivePicture(frame.time, Tags(frame.width, frame.height), partial(pixels_of, frame)),
                )


def sender(path, url, *options):
    """Start FFmpeg sending a file by RTMP, at the pace of its frames."""
    command = [
        "ffmpeg",
        "-v",
        "error",
        "-nostdin",
        "-re",
        *options,
        "-i",
        str(path),
        "-c",
        "copy",
        "-f",
        "flv",
        url,
    ]
    return subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
