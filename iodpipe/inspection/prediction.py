"""A model's boxes on a user's images and videos, as parts of one table, and drawn on them."""

from collections.abc import Iterator
from contextlib import nullcontext
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import polars as pl

from iodpipe.data import images, video
from iodpipe.inference.detect import Predictor
from iodpipe.inference.views import Found
from iodpipe.inspection import drawing
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import Progress

_FRAMES_PER_PART = 500


@dataclass
class Prediction:
    predictor: Predictor
    lowest_scores: list[float]
    """For each class."""
    pictures: Path | None = None
    draw_over: float = 0
    faults: dict[str, str] = field(default_factory=dict)
    """The files that couldn't be read to their end, and why."""

    def parts(self, paths: list[str]) -> Iterator[pl.DataFrame]:
        """The images' rows, and then each video's. If there is a video, all have a `frame`."""
        names = drawing.file_names(paths) if self.pictures else {}
        stills, videos = ([path for path in paths if images.is_video(path) == kind] for kind in (False, True))
        found = list(map(self.passing, self.predictor.find(stills, faults=self.faults)))
        for path, own in zip(stills, found, strict=True):
            if self.pictures and path not in self.faults:
                drawing.save(drawing.drawn(path, self._marks(own)), self.pictures / names[path])
        rows = self.predictor.table(["" if path in self.faults else path for path in stills], found)
        yield rows.with_columns(frame=pl.lit(None, pl.Int64)) if videos else rows
        for path in videos:
            yield from self._of_video(path, self.pictures and self.pictures / names[path])

    def passing(self, found: Found) -> Found:
        return found.only(found.scores >= np.array(self.lowest_scores, np.float32)[found.classes])

    def _of_video(self, path: str, drawn: Path | None) -> Iterator[pl.DataFrame]:
        first, found = 0, []
        try:
            source = video.Video(path)
        except UserError as error:
            self.faults[path] = str(error)
            return
        with video.writer(drawn, source.fps) if drawn else nullcontext() as add:
            for frame, own in self.predictor.each_frame(self._frames(source)):
                found.append(self.passing(own))
                if add:
                    add(np.asarray(drawing.drawn(frame, self._marks(found[-1]))))
                if len(found) == _FRAMES_PER_PART:
                    yield self.predictor.table([path] * len(found), found, first)
                    first, found = first + len(found), []
        yield self.predictor.table([path] * len(found), found, first)

    def _frames(self, source: video.Video) -> Iterator[np.ndarray]:
        progress = Progress(source.stated_frames, "frames")
        try:
            for frame in source:
                yield frame
                progress.advance()
        except UserError as error:
            self.faults[source.path] = str(error)

    def _marks(self, found: Found) -> list[drawing.Mark]:
        rows = self.predictor.table([""], [found.only(found.scores >= self.draw_over)])
        return drawing.detections(rows, self.predictor.card.classes)
