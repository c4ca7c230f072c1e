"""What every reader returns: a source's content as its files state it, before any check of the images."""

import math
import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from iodpipe.data.folders import composed
from iodpipe.messages.errors import abridged

SOURCES = "Give a COCO JSON file, a data.yaml, a VOC or YOLO list, or a folder of VOC, YOLO or LabelMe files."


class Box(NamedTuple):
    image: str
    class_name: str
    x1: float
    y1: float
    x2: float
    y2: float
    area: float | None = None
    crowd: bool = False
    difficult: bool = False


@dataclass
class Listing:
    classes: list[str] = field(default_factory=list)
    images: dict[str, tuple[int, int] | None] = field(default_factory=dict)
    """Each image's path, and its (width, height) if the source states one."""
    boxes: list[Box] = field(default_factory=list)
    files: list[Path] = field(default_factory=list)
    """The other files and folders whose change, or appearance, could change this listing."""
    fractions: bool = False
    """Whether the corners are fractions of the image's size rather than pixels."""
    image_ids: dict[str, str] = field(default_factory=dict)
    class_ids: dict[str, str] = field(default_factory=dict)
    """The ids by which a COCO results file refers to images and classes."""
    notes: list[str] = field(default_factory=list)
    """What was left out, or chosen, for the user to know."""

    def note_unlabelled(self, pictures: Iterable[Path], kind: str) -> None:
        if rest := [path for path in map(str, pictures) if path not in self.images]:
            self.notes.append(
                f"{len(rest)} image(s) have no {kind} file, and are left out: {abridged(rest, 3)}. "
                "If they show no object, give each a file without boxes."
            )


def by_stem(files: Iterable[Path]) -> dict[str, list[Path]]:
    found = defaultdict(list)
    for file in files:
        found[composed(file.stem)].append(file)
    return found


def turned(x1: float, y1: float, x2: float, y2: float, degrees: float) -> tuple[float, float, float, float]:
    """The box around one that is turned about its centre. CVAT states it unturned, with the angle apart."""
    if not degrees:
        return x1, y1, x2, y2
    cos, sin = (abs(part(math.radians(degrees))) for part in (math.cos, math.sin))
    across, down = ((x2 - x1) * cos + (y2 - y1) * sin) / 2, ((x2 - x1) * sin + (y2 - y1) * cos) / 2
    x, y = (x1 + x2) / 2, (y1 + y2) / 2
    return x - across, y - down, x + across, y + down


def stated_size(width: float | None, height: float | None) -> tuple[int, int] | None:
    """Labelling tools write 0 or −1 for a size that they don't know."""
    return (round(width), round(height)) if width and height and width > 0 and height > 0 else None


def above(path: Path, levels: int = 1) -> Path:
    """Like `Path.parent`, but it can leave the working folder: the folder above `.` is `..`."""
    return Path(os.path.normpath(path.joinpath(*[".."] * levels)))


def portable(name: str) -> Path:
    """A path that may have been written on Windows."""
    return Path(name.replace("\\", "/"))
