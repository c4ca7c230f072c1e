"""What the numbers after a YOLO row's class mean. One row can't tell, so a whole set decides."""

from collections.abc import Callable, Sequence
from typing import Any

from iodpipe.messages.errors import UserError

Values = Sequence[float]
Corners = tuple[float, float, float, float]

_NEARLY_ALL = 0.8  # Of the points. A keypoint may lie outside its box.
_SLACK = 0.02
_REMEDY = "In a data.yaml, give `kpt_shape: [points, 2]` for keypoints, or `task: segment` for polygons."


def box(values: Values) -> Corners:
    x, y, width, height = values[:4]
    return x - width / 2, y - height / 2, x + width / 2, y + height / 2


def polygon(values: Values) -> Corners:
    """Or an oriented box's corners. An odd number at the end is a confidence."""
    ys = values[1::2]
    xs = values[::2][: len(ys)]
    return min(xs), min(ys), max(xs), max(ys)


def tracked_polygon(values: Values) -> Corners:
    """It ends with a track id, perhaps after a confidence."""
    return polygon(values[:-1])


def meaning(rows: Sequence[tuple[str, Values]], settings: dict[str, Any]) -> Callable[[Values], Corners]:
    """For the `rows` that have over four numbers, each with its place. `settings` are a data.yaml's."""
    if not rows:
        return box
    every, lengths = [values for _, values in rows], {len(values) for _, values in rows}
    if shape := settings.get("kpt_shape"):
        return _as_keypoints(rows, shape)
    has_ids = all(values[-1].is_integer() for values in every) and any(values[-1] > 1 for values in every)
    if (
        has_ids
        and min(lengths) > 6
        and not all(map(_has_flags, every))
        and not _has_points_inside([values[:-2] for values in every])
    ):
        return tracked_polygon
    if settings.get("task") in ("segment", "obb") and min(lengths) > 5:
        return polygon
    if all(map(_is_prediction, every)):
        if lengths == {6} and max(max(values[4:]) for values in every) <= 1:
            raise UserError(f"{rows[0][0]}: these rows could be tracked boxes, or triangles. {_REMEDY}")
        return box
    if all(map(_has_flags, every)):
        return box
    for place, values in rows:
        if len(values) == 5 and (lengths == {5}) != _is_prediction(values):
            raise UserError(
                f"{place}: the sixth number is {values[4]:g}. That is no confidence or track id, as in the "
                "other rows. Export boxes or polygons, and an oriented box as four corners."
            )
        if len(values) % 2 != len(every[0]) % 2:
            raise UserError(
                f"{place} has {len(values)} numbers after its class, which fits no reading of {rows[0][0]}."
            )
    if all(map(_is_parallelogram, every)) or not _has_points_inside(
        [values[: -1 if has_ids else None] for values in every]
    ):
        return polygon
    if has_ids or len(every[0]) % 2:
        return box
    raise UserError(f"{rows[0][0]}: these rows could be boxes with keypoints, or polygons. {_REMEDY}")


def _as_keypoints(rows: Sequence[tuple[str, Values]], shape: Any) -> Callable[[Values], Corners]:
    if not (isinstance(shape, list) and len(shape) == 2 and all(str(one).isdecimal() for one in shape)):
        raise UserError(f"{rows[0][0]}: the data.yaml has `kpt_shape: {shape}`. It must be like [17, 3].")
    wanted = 4 + int(shape[0]) * int(shape[1])
    for place, values in rows:
        if not wanted <= len(values) <= wanted + 2:
            raise UserError(
                f"{place} has {len(values)} numbers after its class, and `kpt_shape` needs {wanted}."
            )
    return box


def _is_prediction(values: Values) -> bool:
    """A box, and then a confidence, a track id or both."""
    match values[4:]:
        case [one]:
            return 0 <= one <= 1 or (one > 0 and one.is_integer())
        case [one, other]:
            return any(
                0 <= score <= 1 and track.is_integer() and track >= 0
                for score, track in ((one, other), (other, one))
            )
    return False


def _is_parallelogram(values: Values) -> bool:
    return len(values) in (8, 9) and all(
        abs(values[at] + values[at + 4] - values[at + 2] - values[at + 6]) < _SLACK / 4 for at in (0, 1)
    )


def _has_flags(values: Values) -> bool:
    """Keypoints as x, y and a visibility."""
    return len(values) > 6 and all(flag in (0, 1, 2) for flag in values[6::3])


def _has_points_inside(rows: list[Values]) -> bool:
    """Whether they could be boxes within their images, with keypoints of two or three numbers in them."""
    for size in (2, 3):
        inside = []
        for values in rows:
            x1, y1, x2, y2 = box(values)
            fits = min(x1, y1) > -_SLACK and max(x2, y2) < 1 + _SLACK
            points = (values[at : at + 2] for at in range(4, len(values) - size + 1, size))
            inside += [
                fits and x1 - _SLACK <= x <= x2 + _SLACK and y1 - _SLACK <= y <= y2 + _SLACK
                for x, y in points
                if x > 0 or y > 0
            ]
        if inside and sum(inside) >= _NEARLY_ALL * len(inside):
            return True
    return False
