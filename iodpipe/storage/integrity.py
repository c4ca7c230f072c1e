"""Whether an output of ours is still what we wrote."""

import json
import os
from contextlib import suppress
from pathlib import Path

from iodpipe.storage.digests import file_hash
from iodpipe.storage.snapshots import Snapshot, stamp

_ENDINGS = {".parquet": b"PAR1", ".json": b"}", ".html": b"</html>"}


def files_of(out: Path) -> list[Path]:
    """Of a file or a folder."""
    return sorted(path for path in out.rglob("[!.]*") if path.is_file()) if out.is_dir() else [out]


def describe(files: list[Path], root: Path) -> Snapshot:
    return {str(file.relative_to(root)): (file_hash(file), stamp(file)[:2]) for file in files}


def differing(written: Snapshot, root: Path) -> list[Path]:
    """The files that are missing or changed. One that was only touched gets its new stamp in `written`."""
    found = []
    for name, (content, then) in written.items():
        if (now := stamp(os.path.join(root, name))[:2]) == then:
            continue
        if now[:1] == then[:1] and file_hash(root / name) == content:
            written[name] = content, now
        else:
            found.append(root / name)
    return found


def is_cut_off(file: Path) -> bool:
    """By its format alone, for a file whose hash was never recorded."""
    size = file.stat().st_size
    with file.open("rb") as content:
        if file.suffix == ".safetensors":
            length = int.from_bytes(content.read(8), "little")
            with suppress(ValueError, AttributeError):
                tensors = json.loads(content.read(min(length, size))).values()
                return size != 8 + length + max(one.get("data_offsets", [0])[-1] for one in tensors)
            return True
        content.seek(max(0, size - 16))
        return not size or not content.read().rstrip().endswith(_ENDINGS.get(file.suffix, b""))
