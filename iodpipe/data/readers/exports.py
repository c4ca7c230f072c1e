"""Finding one split in a tool's whole export: through its data.yaml, its folders or its files' names."""

import os
import re
from pathlib import Path
from typing import Any

from iodpipe.config import yaml_files as yaml_text
from iodpipe.data.folders import composed
from iodpipe.data.readers.listing import portable
from iodpipe.messages.errors import UserError, abridged
from iodpipe.storage.files import MIB, read_text

SPLIT_NAMES = {"train": ["train", "training"], "val": ["val", "valid", "validation"], "test": ["test"]}
_PLACES = ["{}", "images/{}", "ImageSets/Main/{}.txt", "obj_{}_data"]
_STANDARD_NAMES = ["data.yaml", "data.yml", "dataset.yaml"]


def yaml_files(folder: Path) -> list[Path]:
    """The usual names first."""
    found = (file for suffix in ("yaml", "yml") for file in folder.glob(f"[!.]*.{suffix}"))
    return sorted(found, key=lambda file: ([*_STANDARD_NAMES, file.name].index(file.name), file))


def describes_data(file: Path) -> bool:
    """Ultralytics names the file after the data set."""
    if file.name in _STANDARD_NAMES:
        return True
    return file.stat().st_size < 16 * MIB and bool(
        re.search(rb"(^|\xbf)names\s*:", file.read_bytes(), re.MULTILINE)
    )


def read_yaml(file: Path) -> dict[str, Any]:
    content = yaml_text.load(read_text(file), file, as_text=True)  # `no` is a fine name for a class.
    return content if isinstance(content, dict) else {}


def part_of(folder: Path, split: str) -> Path | None:
    """What to read in place of a folder that holds several splits."""
    for file in filter(describes_data, yaml_files(folder)):
        if len({at for name in SPLIT_NAMES for at in found_entries(file, name)}) > 1:
            return file
    for place in _PLACES:
        found = {
            name: at
            for name, words in SPLIT_NAMES.items()
            for word in words
            if (at := folder / place.format(word)).exists()
        }
        if len(found) > 1:
            if split not in found:
                raise UserError(
                    f"{folder} has the splits {abridged(list(found))}, and no {split}. Give one's folder."
                )
            return found[split]
    return None


def entries(file: Path, split: str) -> list[Path]:
    """The folders and lists of images that a data.yaml gives for a split."""
    found = _entries(file, split)
    if not found:
        raise UserError(f"{file} has no `{split}`. Add it, or give the folder of images itself.")
    if missing := [name for name, at in found.items() if not at]:
        raise UserError(
            f"{file}: `{split}` names {abridged(missing)}, which isn't there. Correct it, or `path`."
        )
    return list(filter(None, found.values()))


def found_entries(file: Path, split: str) -> list[Path]:
    return list(filter(None, _entries(file, split).values()))


def _entries(file: Path, split: str) -> dict[str, Path | None]:
    content = read_yaml(file)
    given: Any = next(filter(None, map(content.get, SPLIT_NAMES[split])), [])
    root = portable(str(content.get("path") or "."))
    names = map(str, given if isinstance(given, list) else [given])
    return {name: _locate(file.parent, root, portable(name)) for name in names if name not in ("null", "~")}


def _locate(here: Path, root: Path, name: Path) -> Path | None:
    """`path` is often that of another machine, and Roboflow's entries start with a `..` too many."""
    parts = [part for part in name.parts if part not in ("..", name.anchor)]
    stated, own = here / root.expanduser() / name, here.joinpath(*parts)
    places = [own, stated] if ".." in name.parts and root == Path() else [stated, own]
    if name.is_absolute() or ":" in str(name):
        places += [here.joinpath(*parts[start:]) for start in range(len(parts))]
    return next((Path(os.path.normpath(place)) for place in places if place.exists()), None)


def coco_file(folder: Path, json: list[Path], image_stems: set[str], split: str) -> Path | None:
    """Among a folder's JSON files, the one with this split's boxes."""
    others = [file for file in json if composed(file.stem) not in image_stems and file.name != "notes.json"]
    options = [file for file in others if not file.name.startswith(("captions_", "person_keypoints_"))]
    options = [file for file in options if file.stat().st_size > 16 * MIB or b'"images"' in file.read_bytes()]
    words = {file: set(re.findall("[a-z]+", str(file.relative_to(folder)).lower())) for file in options}
    own = [file for file in options if not words[file].isdisjoint(SPLIT_NAMES[split])] or options
    if len(own) > 1:
        raise UserError(f"{folder} has several COCO files: {abridged(list(map(str, own)))}. Give one.")
    return own[0] if own else None
