"""From an open image to upright 8-bit RGB. Pillow decides size, orientation and pixels everywhere."""

import re
import struct
from typing import Any

import numpy as np
from PIL import ExifTags, Image

_T = Image.Transpose
_TURNS = {
    2: _T.FLIP_LEFT_RIGHT,
    3: _T.ROTATE_180,
    4: _T.FLIP_TOP_BOTTOM,
    5: _T.TRANSPOSE,
    6: _T.ROTATE_270,
    7: _T.TRANSVERSE,
    8: _T.ROTATE_90,
}
_QUARTER_TURNS = {5, 6, 7, 8}
_WIDE_SPAN = 2**14  # 12- and 14-bit sensors never span as many of 16 bits' levels.
_NO_DATA = -9999  # What rasters put where nothing was measured, or lower.
_OUTLIERS = 0.1  # Percent of the pixels at either end, such as dead ones, that set no range.


def orientation(image: Image.Image) -> int:
    """The EXIF's, from the header, as browsers and so labelling tools take it. Pillow turns a TIFF itself.

    `getexif` would believe a copy in the XMP, which editors leave stale, and would decode a whole PNG.
    """
    if not (block := image.info.get("exif")):
        return 1
    exif = Image.Exif()
    try:
        exif.load(block)
    except (SyntaxError, ValueError, struct.error):
        return 1
    return exif.get(ExifTags.Base.Orientation, 1)


def forget_xmp_orientation(image: Image.Image) -> None:
    """Pillow has applied it to a TIFF's size on opening, and would turn the pixels on loading."""
    tags, key = getattr(image, "tag_v2", None), ExifTags.Base.Orientation
    if tags and key not in tags and image.getexif().pop(key, None):
        image._size = tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]


def upright_size(image: Image.Image) -> tuple[int, int]:
    return image.size[::-1] if orientation(image) in _QUARTER_TURNS else image.size


def upright_rgb(image: Image.Image) -> Image.Image:
    turn = _TURNS.get(orientation(image))
    if (levels := deep_levels(image)) is not None:
        image = Image.fromarray(in_8_bits(levels))
    image.load()
    if image.mode != "RGB":
        image = (image.convert("RGBA") if image.has_transparency_data else image).convert("RGB")
    return image if turn is None else image.transpose(turn)


def deep_levels(image: Image.Image) -> np.ndarray | None:
    """The values of an image that has more than 8 bits for each, and isn't loaded yet."""
    if image.mode == "F":
        return np.where((levels := np.asarray(image)) <= _NO_DATA, np.nan, levels)
    if image.mode[0] == "I":
        return np.asarray(image)
    if image.mode not in ("RGB", "RGBA") or not (tiles := getattr(image, "tile", None)):
        return None
    if not re.search(r"RGB.?;16[BLN]", str(tiles[0].args)) or not image.filename:  # type: ignore[attr-defined]
        return None
    # Pillow keeps only the high byte of a 16-bit colour. Told the other byte order, it gives the low one.
    with Image.open(image.filename) as again:  # type: ignore[attr-defined]
        again.tile = [tile._replace(args=_other_byte_order(tile.args)) for tile in again.tile]
        return (np.asarray(image).astype(np.uint16) << 8 | np.asarray(again))[..., :3]


def _other_byte_order(arguments: Any) -> Any:
    if isinstance(arguments, tuple):
        return _other_byte_order(arguments[0]), *arguments[1:]
    return arguments[:-1] + ("L" if arguments.endswith("B") else "B")


def fills_16_bits(levels: np.ndarray) -> bool:
    """Like a photo or a scan, whose levels mean the same in every image."""
    return _is_wide(levels, *_range(levels))


def _is_wide(levels: np.ndarray, low: float, high: float) -> bool:
    return levels.dtype.kind == "u" and (high - low >= _WIDE_SPAN or high == low)


def in_8_bits(levels: np.ndarray) -> np.ndarray:
    """A sensor's counts or degrees are stretched over their own range. A NaN is black."""
    low, high = _range(levels)
    if _is_wide(levels, low, high):
        return (levels >> 8).astype(np.uint8)
    stretched = (levels.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(stretched).clip(0, 255).round().astype(np.uint8)


def _range(levels: np.ndarray) -> tuple[float, float]:
    if not (finite := levels[np.isfinite(levels)]).size:
        return 0, 0
    low, high = np.percentile(finite, [_OUTLIERS, 100 - _OUTLIERS]).tolist()
    return (low, high) if high > low else (finite.min().item(), finite.max().item())
