"""Decoding single frames of a video, with as little of the rest as they need."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, cast

import av
from numpy.typing import NDArray

from skysift.errors import PhotoError, UnreadableError
from skysift.ingest.clip import Clip, open_video

MOST_THREADS = min(os.cpu_count() or 1, 4)  # each holds frames of its own


class Decoder:
    """A key frame is decoded alone. Any other continues from the last one asked for, where it can.

    Threads take turns, earliest frame first, so that a long group of pictures is decoded once.
    """

    threads = MOST_THREADS  # of each that is opened from now on

    def __init__(self, clip: Clip) -> None:
        self.clip, self.frames = clip, clip.frames
        self._container = open_video(clip.path)
        self._stream = cast(Any, self._container.streams.best("video"))
        self._stream.thread_type, self._stream.thread_count = "AUTO", self.threads
        self._run: Iterator[av.VideoFrame] | None = None
        self._reached = self._wanted = -1
        self._turns, self._busy = threading.Condition(), False
        self._waiting: list[int] = []

    def close(self) -> None:
        self._run = None
        self._container.close()

    def picture(self, frame: int, min_width: int) -> NDArray:
        """Return BGR bytes, reduced by the largest whole factor that leaves `min_width`."""
        with self._turn(frame):
            try:
                decoded = self._decode(frame)
            except OSError as error:
                self._run = None
                raise UnreadableError(error) from None
            except av.FFmpegError:
                decoded = None
            if decoded is None or decoded.is_corrupt:
                self._run = None
                raise PhotoError("this frame of the video is damaged")
        factor = max(self.clip.width // max(min_width, 1), 1)
        width, height = (max(side // factor, 1) for side in (self.clip.width, self.clip.height))
        return decoded.to_ndarray(format="bgr24", width=width, height=height, interpolation="AREA")

    @contextmanager
    def _turn(self, frame: int) -> Iterator[None]:
        with self._turns:
            self._waiting.append(frame)
            self._turns.wait_for(lambda: not self._busy and frame == min(self._waiting))
            self._waiting.remove(frame)
            self._busy = True
        try:
            yield
        finally:
            with self._turns:
                self._busy = False
                self._turns.notify_all()

    def _decode(self, frame: int) -> av.VideoFrame | None:
        key, self._wanted = self.frames.key_before(frame), frame
        if self._run is None or not key <= self._reached < frame:
            self._run = self._frames_from(key)
        self._reached, stamp = frame, self.frames.stamps[frame]
        decoded = next((found for found in self._run if found.pts is None or found.pts >= stamp), None)
        if frame == key:
            self._run = None
        return decoded if decoded is not None and decoded.pts == stamp else None

    def _frames_from(self, key: int) -> Iterator[av.VideoFrame]:
        codec, stamps, alone = self._stream.codec_context, self.frames.stamps, self._wanted == key
        self._container.seek(int(self.frames.seek_stamps[key]), stream=self._stream)
        codec.flush_buffers()
        started = False
        for packet in self._container.demux(self._stream):
            if packet.pts is None:
                packet.pts = packet.dts
            started = started or packet.pts == stamps[key]
            if not started or packet.pts is None or packet.is_corrupt:
                continue
            codec.skip_frame = "NONREF" if packet.pts < stamps[self._wanted] else "DEFAULT"
            yield from codec.decode(packet)
            if alone:
                break
        yield from codec.decode(None)
