"""Which file names the classes of a folder of YOLO labels."""

from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from typing import Any

from iodpipe.data.folders import composed
from iodpipe.data.readers import exports
from iodpipe.data.readers.listing import Listing, above
from iodpipe.messages.errors import UserError
from iodpipe.storage.files import read_lines

TEXT_FILES = ["classes.txt", "obj.names", "_darknet.labels"]


@dataclass(frozen=True)
class Names:
    file: Path
    by_number: dict[str, str]
    settings: dict[str, Any]
    """The rest of a data.yaml."""

    @staticmethod
    def read(file: Path) -> "Names":
        if file.suffix.lower() not in (".yaml", ".yml"):
            lines = read_lines(file)
            if len({later - number for (number, _), (later, _) in pairwise(lines)}) > 1:
                raise UserError(
                    f"{file} has a blank line among its names, which may or may not count. Remove it."
                )
            return Names(file, {str(at): composed(name) for at, (_, name) in enumerate(lines)}, {})
        names = (content := exports.read_yaml(file)).get("names")
        if isinstance(names, list):
            names = {str(index): name for index, name in enumerate(names)}
        if not isinstance(names, dict) or not all(isinstance(name, str) for name in names.values()):
            raise UserError(f"{file} must list the classes, as in `names: [cat, dog]`.")
        numbers = sorted(names, key=lambda number: (len(number), number))
        return Names(file, {number: composed(names[number].strip()) for number in numbers}, content)

    def contradicts(self, other: "Names") -> bool:
        return any(other.by_number.get(number, name) != name for number, name in self.by_number.items())


def names_for(
    labels: Path, pictures: Path, source: Path, given: Path | None, listing: Listing
) -> list[Names]:
    """For the folder `labels`: the file that decides, and then those of its data set that agree with it.

    The nearest decides, since a farther one may belong to another batch.
    """
    found: list[Names] = [Names.read(given)] if given else []
    nearest = None
    for folder in _around(labels, pictures, source):
        own = list(filter(exports.describes_data, exports.yaml_files(folder)))
        listing.files += own + [folder] * (not nearest or (folder / "images").is_dir())
        if nearest:
            own = [file for file in own if _owns(file, pictures)]
        else:
            text = list(filter(Path.is_file, (folder / name for name in TEXT_FILES)))
            listing.files += (text := text or sorted(folder.glob("[!.]*.names")))
            own += text
        nearest = nearest or own
        found += map(Names.read, own)
        if any(one.settings for one in found[bool(given) :]):
            break
    if not found:
        raise UserError(
            f"{source}: YOLO labels need their class names. Put a data.yaml or a classes.txt "
            "beside the labels, or at most two folders above the images."
        )
    first, *others = found
    if not first.by_number:
        raise UserError(f"{first.file} names no class.")
    for other in filter(first.contradicts, others):
        if not (given or (first.file.name.startswith("data") and first.settings)):
            raise UserError(
                f"{first.file} and {other.file} name the classes differently. Remove the stale one."
            )
        listing.notes += [f"{other.file} names the classes otherwise than {first.file}, and is ignored."]
    return [first, *(other for other in others if not first.contradicts(other))]


def _around(labels: Path, pictures: Path, source: Path) -> list[Path]:
    """Up from both folders, to two levels above the source's images."""
    top = source if source.is_dir() else source.parent
    depth = len(pictures.parts) - len(top.parts) if pictures.is_relative_to(top) else 0
    of_labels = [above(labels, level) for level in range(depth + 1 + (labels.name != "labels"))]
    of_images = [above(pictures, level) for level in range(depth + 3)]
    own = [folder for folder in of_labels if folder not in of_images]
    return list(dict.fromkeys([*own, *of_images, source.parent]))


def _owns(file: Path, pictures: Path) -> bool:
    """Whether a data.yaml is of these images' data set."""
    folders = [file.parent / "images", *exports.all_entries(file)]
    return any(pictures.resolve().is_relative_to(folder.resolve()) for folder in folders)
