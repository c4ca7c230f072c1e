"""Reading and writing a video one frame at a time."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import cv2
import numpy as np

from iodpipe.data.images import MAX_PIXELS, require_plain_name
from iodpipe.messages.errors import UserError

_ESTIMATE = 0.95  # Some containers only estimate their number of frames.


class Video:
    """Upright RGB frames. Iterating raises at the end if the file was cut off."""

    def __init__(self, path: str) -> None:
        require_plain_name(path)
        if not os.path.isfile(path):
            raise UserError(f"{path}: No such file or directory")
        self.path, self._capture = path, cv2.VideoCapture(os.path.abspath(path), cv2.CAP_FFMPEG)
        if not self._capture.isOpened():
            raise UserError(f"{path}: the video is damaged, or its codec is unknown. Convert it to H.264.")
        if (
            self._capture.get(cv2.CAP_PROP_FRAME_WIDTH) * self._capture.get(cv2.CAP_PROP_FRAME_HEIGHT)
            > MAX_PIXELS
        ):
            raise UserError(f"{path}: its frames are over the limit of {MAX_PIXELS:,} pixels")
        self.stated_frames = max(0, int(self._capture.get(cv2.CAP_PROP_FRAME_COUNT)))
        self.fps = self._capture.get(cv2.CAP_PROP_FPS) or 25

    def __iter__(self) -> Iterator[np.ndarray]:
        count = 0
        try:
            while (frame := self._capture.read()[1]) is not None:
                count += 1
                yield cv2.cvtColor(frame, cv2.COLOR_BGR2RGB)
        finally:
            self._capture.release()
        if not count or count + 1 < _ESTIMATE * self.stated_frames:
            raise UserError(f"{self.path}: only {count} of its {self.stated_frames} frames can be decoded")


@contextmanager
def writer(file: Path, fps: float) -> Iterator[Callable[[np.ndarray], None]]:
    """MPEG-4, which OpenCV's wheels can write. Gives the function that adds an RGB frame."""
    file.parent.mkdir(parents=True, exist_ok=True)
    out = cv2.VideoWriter()

    def add(frame: np.ndarray) -> None:
        size = frame.shape[1], frame.shape[0]
        if not (out.isOpened() or out.open(str(file.absolute()), cv2.VideoWriter.fourcc(*"mp4v"), fps, size)):
            raise UserError(f"{file.name} can't be written as MPEG-4, at {size[0]} × {size[1]} pixels.")
        out.write(cv2.cvtColor(frame, cv2.COLOR_RGB2BGR))

    try:
        yield add
    finally:
        out.release()
