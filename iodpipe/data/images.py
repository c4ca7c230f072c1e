"""Finding, checking and decoding image files. Sizes and pixels are those of the upright image."""

import functools
import os
from collections import defaultdict
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image

from iodpipe.data import tables
from iodpipe.messages.errors import UserError
from iodpipe.storage.digests import file_hash

SUFFIXES = {".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"}
MAX_PIXELS = 80_000_000
_AT_ONCE = 32  # For each task of a thread, which has its own cost in time and memory.
_QUARTER_TURNS = {5, 6, 7, 8}  # The EXIF orientations that swap width and height.


def is_image(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def in_folder(folder: Path) -> list[Path]:
    return sorted(path for path in folder.rglob("*") if is_image(path))


def listed(source: Path) -> list[str]:
    """The images of a folder or of a table with an `image` column, or one image."""
    if source.is_dir():
        if found := in_folder(source):
            return [str(path) for path in found]
        raise UserError(f"{source} holds no image ({', '.join(sorted(SUFFIXES))}).")
    if is_image(source):
        return [str(source)]
    return tables.read(source, tables.IMAGES).rows["image"].unique(maintain_order=True).to_list()


def copies(first: Iterable[str], second: Iterable[str]) -> list[tuple[str, str]]:
    """The pairs of files with the same bytes, whatever their names."""
    by_size = defaultdict(list)
    for path in first:
        by_size[os.path.getsize(path)].append(path)
    content = functools.cache(file_hash)
    return [
        (one, other)
        for other in second
        for one in by_size[os.path.getsize(other)]
        if content(one) == content(other)
    ]


def sizes(paths: Sequence[str], *, decode: bool = False) -> list[tuple[int, int]]:
    """Each image's (width, height). The error lists all that are unreadable; `decode` finds cut-off ones."""
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1) if decode else 1) as pool:
        groups = batched(paths, _AT_ONCE)
        sized = pool.map(lambda group: [_size_or_fault(path, decode) for path in group], groups)
        found = [size for group in sized for size in group]
    if faults := [fault for fault in found if isinstance(fault, str)]:
        heading = f"{len(faults)} image(s) can't be read. Restore them, or take them out of the data set:"
        raise UserError("\n  ".join([heading, *faults]))
    return [size for size in found if isinstance(size, tuple)]


def _size_or_fault(path: str, decode: bool) -> tuple[int, int] | str:
    try:
        with Image.open(path) as image:
            width, height = image.size
            if width * height > MAX_PIXELS:
                return f"{path}: {width} × {height} is over the limit of {MAX_PIXELS:,} pixels"
            # Pillow already gives a TIFF's size upright.
            turned = (
                image.format != "TIFF" and image.getexif().get(ExifTags.Base.Orientation) in _QUARTER_TURNS
            )
            if decode:
                image.draft(None, (1, 1))  # A JPEG is then read to its end, but at an eighth of its size.
                image.load()
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        return f"{path}: {getattr(error, 'strerror', None) or error}"
    return (height, width) if turned else (width, height)


def decode(path: str) -> np.ndarray:
    """uint8 RGB pixels, [height, width, 3], whatever the file's depth and channels."""
    import cv2  # Table stages import this module too, and needn't wait for OpenCV.

    if not os.path.isfile(path):
        raise UserError(f"The image {path} doesn't exist (looked from {Path.cwd()}).")
    pixels = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR_RGB)
    if pixels is None:
        raise UserError(f"{path} can't be decoded. Restore it, or take it out of the data set.")
    return pixels
