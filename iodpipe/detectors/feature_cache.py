"""A frozen backbone's features on disk, by the content of the image and the weights, for all jobs."""

import hashlib
import os
import shutil
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from iodpipe.data import canvas
from iodpipe.detectors.foundation import CELL, FoundationBackbone
from iodpipe.runtime import feature_store
from iodpipe.storage.files import atomic

VERSION = 1
"""Raise it when `frozen_features` would give other values."""
_WRITES_PER_COUNT = 64  # Other jobs write too, so the folder is measured again after so many.
_SPARE_BYTES = 5 * 10**9  # Of the disk, for models and checkpoints.


class FrozenFeatures:
    """An image's features don't depend on its batch, or on whether they are stored."""

    def __init__(self, backbone: FoundationBackbone) -> None:
        self._backbone, self._weights = backbone, b""
        self._room, self._writes = 0, 0
        backbone.register_load_state_dict_post_hook(lambda *_: setattr(self, "_weights", b""))

    def __call__(self, images: Tensor, sizes: Tensor) -> Tensor:
        """Of normalised `images`."""
        shape = (
            len(images),
            *(side // CELL for side in images.shape[2:]),
            sum(self._backbone.layout.channels),
        )
        cells = images.new_zeros(shape, dtype=torch.float16)
        store = feature_store.current() if images.is_cpu else None
        for members, (width, height) in _groups(sizes, singly=images.is_cpu):
            own = images[members, :, :height, :width]
            features = self._stored(own, store) if store else self._computed(own)
            cells[members, : height // CELL, : width // CELL] = features
        return cells.permute(0, 3, 1, 2).float()

    def _computed(self, images: Tensor) -> Tensor:
        return self._backbone.frozen_features(images).permute(0, 2, 3, 1).half()

    def _stored(self, image: Tensor, store: feature_store.FeatureStore) -> Tensor:
        file = store.folder / f"{self._key(image)}.npy"
        with suppress(OSError, ValueError, EOFError):  # It isn't there, or is damaged.
            return torch.from_numpy(np.load(file))
        features = self._computed(image).contiguous()
        if self._has_room(store, features.nbytes):
            with suppress(OSError), atomic(file) as draft:  # `clean` may remove the folder meanwhile.
                np.save(draft, features.numpy())
        return features

    def _key(self, image: Tensor) -> str:
        if not self._weights:
            weights = hashlib.sha256(f"{VERSION} {self._backbone.layout}".encode())
            for weight in self._backbone.timm.state_dict().values():
                weights.update(weight.contiguous().numpy())
            self._weights = weights.digest()
        key = hashlib.sha256(self._weights + f"{image.shape} {torch.is_autocast_enabled('cpu')}".encode())
        key.update(image.permute(0, 2, 3, 1).contiguous().numpy())
        return key.hexdigest()[:32]

    def _has_room(self, store: feature_store.FeatureStore, size: int) -> bool:
        if self._writes % _WRITES_PER_COUNT == 0:
            store.folder.mkdir(parents=True, exist_ok=True)
            free = shutil.disk_usage(store.folder).free - _SPARE_BYTES
            self._room = min(store.budget - _size(store.folder), free)
        self._writes, self._room = self._writes + 1, self._room - size
        return self._room >= 0


def _groups(sizes: Tensor, *, singly: bool) -> Iterator[tuple[list[int], canvas.Size]]:
    """Images that pad to one size by themselves. On the CPU, a batch would change the rounding."""
    groups = defaultdict(list)
    for index, size in enumerate(sizes.tolist()):
        groups[canvas.padded(size), index * singly].append(index)
    return ((members, size) for (size, _), members in groups.items())


def _size(folder: Path) -> int:
    with os.scandir(folder) as entries:
        return sum(entry.stat().st_size for entry in entries if entry.name.endswith(".npy"))
