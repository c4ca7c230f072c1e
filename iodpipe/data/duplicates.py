"""Finding the images that show one picture: copies, Roboflow's variants and near-identical frames."""

import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from iodpipe.storage.digests import file_hash

if TYPE_CHECKING:  # Planning needs only `original_name`.
    import numpy as np
    import polars as pl

SIDE = 16
"""Of a thumbnail, in cells."""
NEAR = 0.7
"""The most that any cell of two near-identical thumbnails differs, in deviations of their brightness."""
_SHARE_OF_USUAL = 0.3  # A fixed camera's images are all alike, so a pair must also be nearer than most.
_ONE_VIDEO, _PIECE = 0.9, 0.15  # Shares of all the images.
_LEAST_CONTRAST = 8  # Grey levels. Under it, noise would count as a difference.
_NEIGHBOURS = 8
_PAIRS_AT_ONCE = 2**14
_ROBOFLOW = re.compile(r"(.+)\.rf\.[^.]+\.\w+")

Pair = tuple[float, int, int]
"""The distance of two rows, which is 0 for a copy or a variant, and their indices."""


def original_name(path: str) -> str | None:
    """`a_jpg` for each of Roboflow's variants `a_jpg.rf.HASH.jpg`."""
    return found[1] if (found := _ROBOFLOW.fullmatch(os.path.basename(path))) else None


def signatures(paths: Sequence[str], hashes: dict[str, str] | None = None) -> "pl.DataFrame":
    """image, hash and thumbnail. With the `hashes` of images that are gone, the thumbnails are null."""
    import polars as pl

    from iodpipe.data import images

    def of_file(path: str) -> tuple[str, str, bytes]:
        return path, file_hash(path), images.thumbnail(path, SIDE).tobytes()

    rows = images.each(of_file, paths) if hashes is None else [(at, hashes.get(at), None) for at in paths]
    return pl.DataFrame(rows, {"image": pl.String, "hash": pl.String, "thumbnail": pl.Binary}, orient="row")


class Known:
    """The signatures in some files. Those of other images are taken when they are asked for."""

    def __init__(self, files: list[Path]) -> None:
        import polars as pl

        from iodpipe.data import tables

        parts = [signatures([]), *(tables.read(file, tables.IMAGES).rows for file in files)]
        self._rows = pl.concat(parts).unique("image", keep="first")

    def of(self, image_tables: list["pl.DataFrame"]) -> "pl.DataFrame":
        paths = {path for table in image_tables for path in table["image"]}
        rest = signatures(list(paths - set(self._rows["image"])))
        return self._rows.filter(self._rows["image"].is_in(list(paths))).vstack(rest).sort("image")


def matches(first: "pl.DataFrame", second: "pl.DataFrame") -> list[Pair]:
    """Between two tables of signatures. A row of the first that matches anything is in some pair."""
    pairs = []
    for keys in (lambda rows: rows["hash"], lambda rows: map(original_name, rows["image"])):
        where = {key: row for row, key in enumerate(keys(second)) if key}
        pairs += [(0.0, row, where[key]) for row, key in enumerate(keys(first)) if key in where]
    return pairs + list(_near(first, second))


def among(own: "pl.DataFrame", others: "pl.DataFrame") -> set[str]:
    """The images of `own` whose picture is in the others too."""
    return set(own["image"].gather([row for _, row, _ in matches(own, others)]))


def partners(first: Iterable[str], second: Iterable[str]) -> dict[str, list[tuple[str, str]]]:
    """The images of the second that are `in_both`, or only `alike`, each after its likest in the first."""
    theirs, ours = signatures(list(first)), signatures(list(second))
    nearest = {row: (apart, other) for apart, row, other in sorted(matches(ours, theirs), reverse=True)}
    found: dict[str, list[tuple[str, str]]] = {"in_both": [], "alike": []}
    for row, (apart, other) in sorted(nearest.items()):
        found["alike" if apart else "in_both"].append((theirs["image"][other], ours["image"][row]))
    return found


def groups(own: "pl.DataFrame") -> list[list[str]]:
    """The images of each picture, or run of frames.

    In one long video every frame is like the next. If nearly all would be one group, it is cut into pieces
    where it changes most.
    """
    from scipy.cluster.hierarchy import DisjointSet

    pairs, paths = sorted(matches(own, own)), own["image"].to_list()
    for most in (own.height, _PIECE * own.height):
        sets = DisjointSet(range(own.height))
        for distance, one, other in pairs:
            if not distance or sets.subset_size(one) + sets.subset_size(other) <= most:
                sets.merge(one, other)
        if max(map(len, sets.subsets())) <= _ONE_VIDEO * own.height:
            break
    return [[paths[row] for row in members] for members in sets.subsets()]


def _near(first: "pl.DataFrame", second: "pl.DataFrame") -> Iterable[Pair]:
    """A tree of coarser thumbnails proposes each row's nearest few, so that no square number is compared."""
    import numpy as np
    from scipy.spatial import KDTree

    (rows, ours), (other_rows, theirs) = _thumbnails(first), _thumbnails(second)
    if not (len(rows) and len(other_rows)):
        return
    coarse = [
        cells.reshape(-1, 4, SIDE // 4, 4, SIDE // 4).mean((2, 4)).reshape(-1, 16) for cells in (ours, theirs)
    ]
    limit = min(NEAR, _SHARE_OF_USUAL * min(map(_usual_distance, (ours, theirs))))
    points, firsts = np.unique(coarse[1], axis=0, return_index=True)  # A tree can't part equal ones.
    count = min(_NEIGHBOURS, len(points))
    apart, nearest = KDTree(points).query(coarse[0], range(1, count + 1), eps=1, distance_upper_bound=NEAR)
    one, rank = np.nonzero(np.isfinite(apart))
    for start in range(0, len(one), _PAIRS_AT_ONCE):
        part = slice(start, start + _PAIRS_AT_ONCE)
        a, b = one[part], firsts[nearest[one[part], rank[part]]]
        distances = np.abs(ours[a] - theirs[b]).max(1).clip(min=1e-6)
        near = distances <= limit
        yield from zip(
            distances[near].tolist(), rows[a[near]].tolist(), other_rows[b[near]].tolist(), strict=True
        )


def _usual_distance(cells: "np.ndarray") -> float:
    """That of three in four random pairs is smaller."""
    import numpy as np

    one, other = np.random.default_rng(0).integers(len(cells), size=(2, 1000))
    distances = np.abs(cells[one] - cells[other]).max(1)[one != other]
    return float(np.percentile(distances, 75)) if len(distances) else np.inf


def _thumbnails(table: "pl.DataFrame") -> tuple["np.ndarray", "np.ndarray"]:
    """The rows that have one, and those thumbnails with exposure and contrast taken out."""
    import numpy as np

    rows = table["thumbnail"].is_not_null().arg_true().to_numpy()
    cells = np.frombuffer(b"".join(table["thumbnail"].drop_nulls()), np.uint8).reshape(-1, SIDE**2)
    cells = cells - cells.mean(1, keepdims=True, dtype=np.float32)
    return rows, cells / cells.std(1, keepdims=True).clip(min=_LEAST_CONTRAST)
