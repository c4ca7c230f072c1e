"""Using a model from Python."""

import os
from collections.abc import Iterable
from pathlib import Path
from typing import Literal

import numpy as np
import pandas as pd
import polars as pl
import torch
from PIL import Image

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.data import images as files
from iodpipe.data import pixels
from iodpipe.detectors import branched, thresholds
from iodpipe.inference.detect import Predictor
from iodpipe.inspection.prediction import Prediction
from iodpipe.messages.errors import UserError
from iodpipe.runtime import hardware

Picture = str | os.PathLike[str] | np.ndarray | Image.Image


class Model:
    """A detector that is ready to predict. `iodpipe.load` makes one."""

    def __init__(self, folder: Path, device: torch.device) -> None:
        self._predictor = Predictor(*branched.load(folder), device)
        self.classes: list[str] = self._predictor.card.classes
        """In learning order."""
        self.thresholds: dict[str, float] = thresholds.read(folder)
        """The tuned ones, by class."""

    def predict(
        self,
        images: Picture | Iterable[Picture],
        min_score: float | Literal["tuned"] = USUAL_OUTPUT.min_score,
    ) -> pd.DataFrame:
        """One row for each box, with the columns image, class_name, x1, y1, x2, y2 and score.

        `images` is one or several of: the path of an image, a video or a folder; a uint8 RGB array,
        [height, width, 3]; a PIL image. `image` is the path, or else the position in `images`, as text.
        A video's rows come last, and have a `frame`. Boxes are in the pixels of the upright image.
        `min_score` is a number, or "tuned" for each class's own threshold.
        A file that can't be read raises `iodpipe.UserError`.
        """
        is_one = isinstance(images, str | os.PathLike | Image.Image) or getattr(images, "ndim", 4) < 4
        names: list[str] = []
        stills: list[str | np.ndarray] = []
        videos: list[str] = []
        for position, given in enumerate([images] if is_one else images):  # type: ignore[arg-type]
            if isinstance(given, str | os.PathLike):
                for path in files.listed(Path(given), videos=True):
                    if files.is_video(path):
                        videos.append(path)
                    else:
                        names.append(path)
                        stills.append(path)
            else:
                names.append(str(position))
                stills.append(_as_array(given, position))
        run = Prediction(self._predictor, thresholds.lowest_scores(min_score, self.classes, self.thresholds))
        rows = self._predictor.table(names, list(map(run.passing, self._predictor.find(stills))))
        if videos:
            rows = pl.concat([rows, *run.parts(videos)], how="diagonal")
        if run.faults:
            raise UserError("\n".join(run.faults.values()))
        return rows.to_pandas()


def load(model: str | os.PathLike[str], device: str | torch.device | None = None) -> Model:
    """Load a model folder, such as results/x/best/seed0/step1/model, onto a GPU if there is one."""
    return Model(Path(model).expanduser(), torch.device(device) if device else hardware.default_device())


def _as_array(given: object, position: int) -> np.ndarray:
    if isinstance(given, np.ndarray) and given.dtype == np.uint8 and given.size:
        if given.ndim == 3 and given.shape[2] == 3:
            return np.ascontiguousarray(given)
        if given.ndim == 2 or (given.ndim == 3 and given.shape[2] == 4):
            given = Image.fromarray(given)
    if isinstance(given, Image.Image):
        return np.asarray(pixels.upright_rgb(given))
    kind = (
        f"a {given.dtype} array of shape {given.shape}"
        if isinstance(given, np.ndarray)
        else type(given).__name__
    )
    raise UserError(
        f"Image {position} is {kind}. Give a path, a PIL image, or uint8 RGB as [height, width, 3]."
    )
