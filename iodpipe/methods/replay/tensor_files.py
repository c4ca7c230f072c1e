"""Named tensors in a safetensors file, with our format version and provenance."""

import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from iodpipe.messages.errors import UserError
from iodpipe.storage.files import atomic
from iodpipe.storage.formats import provenance, require_known_format


def write(file: Path, tensors: dict[str, Tensor], **metadata: Any) -> None:
    with atomic(file) as draft:
        draft.write_bytes(save(tensors, {"iodpipe": json.dumps(provenance() | metadata)}))


def read(file: Path, names: Iterable[str], kind: str) -> tuple[list[Tensor], dict[str, Any]]:
    try:
        with safe_open(file, "pt") as content:
            metadata = json.loads((content.metadata() or {})["iodpipe"])
            require_known_format(file, metadata)
            return [content.get_tensor(name) for name in names], metadata
    except (SafetensorError, KeyError) as error:
        raise UserError(f"{file} is not a whole file of {kind} ({error}).") from None
