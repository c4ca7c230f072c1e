"""What every reader returns: a source's content as its files state it, before any check of the images."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

SOURCES = "Give a COCO JSON file, a VOC split list or folder of XML files, or a YOLO images folder or list."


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


def stated_size(width: float | None, height: float | None) -> tuple[int, int] | None:
    """Labelling tools write 0 or −1 for a size that they don't know."""
    return (round(width), round(height)) if width and height and width > 0 and height > 0 else None


def above(path: Path, levels: int = 1) -> Path:
    """Like `Path.parent`, but it can leave the working folder: the folder above `.` is `..`."""
    return Path(os.path.normpath(path.joinpath(*[".."] * levels)))


def portable(name: str) -> Path:
    """A path that may have been written on Windows."""
    return Path(name.replace("\\", "/"))
