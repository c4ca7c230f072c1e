"""Finding, checking and decoding image files. Sizes and pixels are those of the upright image."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from itertools import batched
from pathlib import Path

import numpy as np
from PIL import Image

from iodpipe.data import folders, pixels, tables
from iodpipe.messages.errors import UserError

SUFFIXES = {
    ".jpg",
    ".jpeg",
    ".jpe",
    ".jfif",
    ".png",
    ".bmp",
    ".tif",
    ".tiff",
    ".webp",
    ".avif",
    ".gif",
    ".jp2",
    ".mpo",
    ".pgm",
}
UNREAD_SUFFIXES = {
    ".heic",
    ".heif",
    ".jxl",
    ".ppm",
    ".dng",
    ".cr2",
    ".cr3",
    ".nef",
    ".arw",
    ".dcm",
    ".exr",
    ".psd",
}
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM")
VIDEO_SUFFIXES = {".mp4", ".m4v", ".mov", ".avi", ".mkv", ".webm", ".mpg", ".mpeg", ".wmv", ".ts"}
MAX_PIXELS = 80_000_000
_AT_ONCE = 32  # For each task of a thread, which has its own cost in time and memory.


def is_image(path: Path) -> bool:
    """Even one of a type that we don't read, so that it is named and not overlooked."""
    return (path.suffix.lower() in SUFFIXES or is_unread(path)) and not path.name.startswith(".")


def is_unread(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in UNREAD_SUFFIXES


def is_video(path: str | Path) -> bool:
    return os.path.splitext(path)[1].lower() in VIDEO_SUFFIXES and not os.path.basename(path).startswith(".")


def in_tree(tree: folders.Tree, *, videos: bool = False) -> list[str]:
    if found := [str(path) for path in tree.files if is_image(path) or (videos and is_video(path))]:
        return found
    raise UserError(f"{tree.folders[0]} holds no image ({', '.join(sorted(SUFFIXES))}).")


def listed(source: Path, *, videos: bool = False) -> list[str]:
    """The images of a folder or of a table with an `image` column, or one image."""
    if source.is_dir():
        return in_tree(folders.walk(source), videos=videos)
    if is_image(source) or (videos and is_video(source)):
        return [str(source)]
    return tables.read(source, tables.IMAGES).rows["image"].unique(maintain_order=True).to_list()


def each[T](function: Callable[[str], T], paths: Sequence[str], *, threads: bool = True) -> list[T]:
    if not threads or len(paths) <= _AT_ONCE:
        return list(map(function, paths))
    with ThreadPoolExecutor(min(8, os.cpu_count() or 1)) as pool:
        groups = pool.map(lambda group: [*map(function, group)], batched(paths, _AT_ONCE))
        return [result for group in groups for result in group]


def sizes(paths: Sequence[str], *, decode: bool = False) -> list[tuple[int, int]]:
    """Each image's (width, height). The error lists all that are unreadable; `decode` finds cut-off ones."""
    found = sizes_or_faults(paths, decode=decode)
    if faults := [fault for fault in found if isinstance(fault, str)]:
        heading = f"{len(faults)} image(s) can't be read. Restore them, or take them out of the data set:"
        raise UserError("\n  ".join([heading, *faults]))
    return [size for size in found if isinstance(size, tuple)]


def sizes_or_faults(paths: Sequence[str], *, decode: bool = False) -> list[tuple[int, int] | str]:
    def size_or_fault(path: str) -> tuple[int, int] | str:
        try:
            with opened(path) as image:
                size = pixels.upright_size(image)
                if decode:
                    image.draft(None, (1, 1))  # A JPEG is then read to its end, but at an eighth of its size.
                    image.load()
                return size
        except UserError as error:
            return str(error)

    return each(size_or_fault, paths, threads=decode)


def decode(path: str) -> np.ndarray:
    """uint8 RGB pixels, [height, width, 3], whatever the file's depth and channels."""
    with opened(path) as image:
        return np.asarray(pixels.upright_rgb(image))


def is_turned(path: str) -> bool:
    with opened(path) as image:
        return pixels.upright_size(image) != image.size


def is_stretched(path: str) -> bool:
    """Whether its values are a sensor's, which get their contrast from their own range."""
    with opened(path) as image:
        return (levels := pixels.deep_levels(image)) is not None and not pixels.fills_16_bits(levels)


def thumbnail(path: str, side: int) -> Image.Image:
    """Grey and square."""
    with opened(path) as image:
        image.draft(None, (4 * side, 4 * side))
        return pixels.upright_rgb(image).convert("L").resize((side, side), Image.Resampling.BILINEAR)


def require_plain_name(path: str) -> None:
    """Tables hold UTF-8, and in a log or a list a line break would make two names of one."""
    if re.search("[\n\r\0\ud800-\udfff]", path):
        raise UserError(f"The file name {path!r} has a line break, or isn't UTF-8. Rename it.")


@contextmanager
def opened(path: str) -> Iterator[Image.Image]:
    """A fault in the block names the file."""
    require_plain_name(path)
    try:
        if is_unread(path) and os.path.exists(path):
            raise Image.UnidentifiedImageError  # Of a raw file, Pillow would take the small preview.
        with Image.open(path, formats=_FORMATS) as image:
            if image.width * image.height > MAX_PIXELS:
                raise ValueError(f"{image.width} × {image.height} is over the limit of {MAX_PIXELS:,} pixels")
            pixels.forget_xmp_orientation(image)
            yield image
    except Image.UnidentifiedImageError:
        raise UserError(f"{path}: {_why_unknown(path)}") from None
    except (OSError, SyntaxError, ValueError, RuntimeError, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: {getattr(error, 'strerror', None) or error}") from None


def _why_unknown(path: str) -> str:
    with open(path, "rb") as file:
        kind = "HEIC" if file.read(12)[4:] in (b"ftypheic", b"ftypheix", b"ftypmif1") else None
    if kind or is_unread(path):
        return f"we don't read {kind or Path(path).suffix[1:].upper()} images. Convert it to JPEG or PNG"
    return "it is damaged, or no image of a type that we read"
