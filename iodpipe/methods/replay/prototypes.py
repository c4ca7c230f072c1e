"""A few feature vectors that stand for a class once its images are gone."""

from pathlib import Path
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from iodpipe.messages.errors import UserError
from iodpipe.methods.parts.replay import Layer
from iodpipe.methods.replay import tensor_files

BACKGROUND = -1  # As an index it is also the background's logit, the last.


class Prototypes(NamedTuple):
    vectors: Tensor  # [P, D]
    classes: Tensor  # [P], indices in learning order; the first of each class is its global prototype
    radii: Tensor  # [P], the root mean square distance of the class's features from their mean
    drifts: Tensor  # [P], how far compensation has moved the prototype, summed over the steps
    compensations: Tensor  # [P], in how many steps

    @staticmethod
    def fresh(vectors: Tensor, index: int, radius: float = 0) -> "Prototypes":
        count = (len(vectors),)
        return Prototypes(
            vectors,
            torch.full(count, index),
            torch.full(count, float(radius)),
            torch.zeros(count),
            torch.full(count, 0),
        )

    @staticmethod
    def joined(parts: list["Prototypes"]) -> "Prototypes":
        return Prototypes(*map(torch.cat, zip(*parts, strict=True)))

    def only(self, mask: Tensor) -> "Prototypes":
        return Prototypes(*(column[mask] for column in self))

    def moved(self, shifts: Tensor) -> "Prototypes":
        return self._replace(
            vectors=self.vectors + shifts,
            drifts=self.drifts + shifts.norm(dim=1),
            compensations=self.compensations + 1,
        )

    def write(self, file: Path, classes: list[str], layer: Layer) -> None:
        tensor_files.write(file, self._asdict(), classes=classes, layer=layer)

    @staticmethod
    def read(file: Path, classes: list[str], layer: Layer) -> "Prototypes":
        """`classes` are those of the model that will use them, which may have learned more since."""
        columns, metadata = tensor_files.read(file, Prototypes._fields, "prototypes")
        found = Prototypes(*columns)
        if metadata["classes"] != classes[: len(metadata["classes"])]:
            raise UserError(f"{file} holds the prototypes of a model with other classes.")
        if metadata["layer"] != layer:
            raise UserError(
                f"{file} holds prototypes of the layer {metadata['layer']}. Set `layer` to match."
            )
        return found._replace(vectors=found.vectors.float())


def of_class(features: Tensor, index: int, most_local: int, similarity: float) -> Prototypes:
    """The mean of a class's [n, D] features, then the means of its most populous separate neighbourhoods."""
    unit = F.normalize(features, dim=1)
    near = (unit @ unit.T > similarity).fill_diagonal_(True)
    free = torch.ones(len(features), dtype=torch.bool)
    vectors = [features.mean(0)]
    while free.any() and len(vectors) <= most_local:
        members = near[((near & free).sum(1) * free).argmax()] & free
        vectors.append(features[members].mean(0))
        free &= ~members
    radius = (features - vectors[0]).square().sum(1).mean().sqrt()
    return Prototypes.fresh(torch.stack(vectors), index, radius.item())
