"""Making a source's boxes mean what was drawn. They come with their images' width and height."""

import polars as pl

from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError

X1, Y1, X2, Y2, WIDTH, HEIGHT = map(pl.col, [*CORNERS, "width", "height"])
CLIPPED = {name: pl.col(name).clip(0, WIDTH if name[0] == "x" else HEIGHT) for name in CORNERS}
_HAIR = 0.01  # Rounding in a file puts many a box this far outside.
_MANY = 0.3


def in_pixels(boxes: pl.DataFrame, *, fractions: bool) -> pl.DataFrame:
    """Where the format has no `fractions`, a converter may still have left some, or mixed up the format."""
    if not (fractions or _are_fractions(boxes.filter(X1 != X2, Y1 != Y2))):
        _refuse_corners_as_sizes(boxes)
        return boxes
    scaled = boxes.with_columns(X1 * WIDTH, X2 * WIDTH, Y1 * HEIGHT, Y2 * HEIGHT)
    return scaled.with_columns(area=pl.lit(None, pl.Float64))


def _are_fractions(boxes: pl.DataFrame) -> bool:
    """A box of about one pixel in an image's corner is never meant."""
    small = boxes.filter(pl.max_horizontal(CORNERS) <= 1.5, pl.any_horizontal(pl.col(CORNERS) % 1 != 0))
    if small.filter(pl.min_horizontal(CORNERS) > -_HAIR).is_empty():
        return False
    could_be_centres = boxes.filter(pl.min_horizontal(3 * X1 - X2, 3 * Y1 - Y2) < -2 * _HAIR).is_empty()
    if could_be_centres or not boxes.filter(pl.max_horizontal(CORNERS) > 1 + _HAIR).is_empty():
        raise UserError(
            f"{small.height} of {boxes.height} boxes, such as one in {small['image'][0]}, "
            "are fractions of the image's size, perhaps with YOLO's centres. "
            "This format needs pixels from the top left: convert them."
        )
    return True


def _refuse_corners_as_sizes(boxes: pl.DataFrame) -> None:
    outside = boxes.filter(pl.max_horizontal(X2 / WIDTH, Y2 / HEIGHT) > 1.05)
    as_corners = (X2 - X1).is_between(X1, WIDTH + 1) & (Y2 - Y1).is_between(Y1, HEIGHT + 1)
    if outside.height > max(1, _MANY * boxes.height) and boxes.filter(~as_corners).is_empty():
        raise UserError(
            f"{outside.height} of {boxes.height} boxes leave their image, as in {outside['image'][0]}. "
            "They seem to be x1, y1, x2, y2, where COCO has x, y, width, height. Convert them."
        )


def repaired(boxes: pl.DataFrame) -> tuple[pl.DataFrame, dict[str, int]]:
    swapped = boxes.filter((X1 > X2) | (Y1 > Y2)).height
    if swapped:
        low, high = pl.min_horizontal, pl.max_horizontal
        area = pl.when(pl.col("area") > 0).then("area")
        boxes = boxes.with_columns(area, x1=low(X1, X2), y1=low(Y1, Y2), x2=high(X1, X2), y2=high(Y1, Y2))
    corner = {name: clipped.cast(pl.Float32) for name, clipped in CLIPPED.items()}
    filled = boxes.filter(corner["x2"] > corner["x1"], corner["y2"] > corner["y1"])
    distinct = filled.unique(
        ["image", "class_name", *CORNERS, "crowd", "difficult"], keep="first", maintain_order=True
    )
    outside = pl.max_horizontal((clipped - pl.col(name)).abs() for name, clipped in CLIPPED.items()) > _HAIR
    return distinct, {
        "clipped": distinct.filter(outside).height,
        "dropped_empty": boxes.height - filled.height,
        "dropped_duplicate": filled.height - distinct.height,
        **({"swapped": swapped} if swapped else {}),
    }
