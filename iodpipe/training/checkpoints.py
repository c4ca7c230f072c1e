"""A training's saved states, from which the same training, and no other, continues."""

import io
import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from iodpipe.messages.progress import log
from iodpipe.storage.files import atomic

_KEPT = 2


class Checkpoints:
    """`key` stands for all that determines the training: its settings, labels and first weights."""

    def __init__(self, folder: Path, key: str) -> None:
        self._folder, self._key = folder, key

    def save(self, iteration: int, state: dict[str, Any]) -> None:
        torch.save(state, content := io.BytesIO())  # Its own writer garbles a full disk's error.
        with atomic(file := self._folder / f"{self._key}-{iteration:09}.pt") as draft:
            draft.write_bytes(content.getbuffer())
        files = self._newest_first()
        # Any that are newer than this one are damaged, or the training would have started from them.
        for other in set(files) - set(files[files.index(file) :][:_KEPT]):
            other.unlink()

    def latest(self) -> dict[str, Any] | None:
        for file in self._newest_first():
            try:
                with zipfile.ZipFile(file) as archive:
                    if archive.testzip() is None:  # torch.load doesn't check the CRCs.
                        return torch.load(file, map_location="cpu", weights_only=True)
            except (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, OSError, ValueError, EOFError):
                pass
            log.warning(f"{file} is damaged. Falling back to the state before it.")
        return None

    def _newest_first(self) -> list[Path]:
        return sorted(self._folder.glob(f"{self._key}-*.pt"), reverse=True)
