"""Finding one split in a tool's whole export: through its data.yaml, its folders or its files' names."""

import os
import re
from functools import cache
from pathlib import Path
from typing import Any

from iodpipe.config import yaml_files as yaml_text
from iodpipe.data.folders import composed, is_dropping, within
from iodpipe.data.readers.listing import portable
from iodpipe.messages.errors import UserError, abridged
from iodpipe.messages.progress import log
from iodpipe.storage.files import MIB, read_text

SPLIT_NAMES = {
    "train": ["train", "training", "trainval"],
    "val": ["val", "valid", "validation"],
    "test": ["test"],
}
_PART = re.compile(r"(?:obj_|instances_)?([a-z]+?)(?:20\d\d)?(?:_data)?(?:\.txt|\.json)?")
_PLACES = [
    ("annotations", ".json"),
    ("", ".json"),
    ("", ""),
    ("images", ""),
    ("ImageSets/Main", ".txt"),
    ("", ".txt"),
]
_STANDARD_NAMES = ["data.yaml", "data.yml", "dataset.yaml"]


def yaml_files(folder: Path) -> list[Path]:
    """The usual names first."""
    found = (file for suffix in ("yaml", "yml") for file in folder.glob(f"[!.]*.{suffix}") if file.is_file())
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
        stated = {name: at for own in _entries(file).values() for name, at in own.items()}
        if len(stated) > 1 and any(
            at and at != folder and at.resolve().is_relative_to(folder.resolve()) for at in stated.values()
        ):
            return file
    listed = cache(_visible)
    for place, suffix in _PLACES:
        options = [at for at in listed(folder / place) if (at.suffix == suffix if suffix else _visible(at))]
        words = {found[1]: at for at in options if (found := _PART.fullmatch(at.name.lower()))}
        parts = {
            name: words[word] for name, own in SPLIT_NAMES.items() for word in own[::-1] if word in words
        }
        if len(parts) < 2:
            continue
        if split not in parts:
            raise UserError(
                f"{folder} has the splits {abridged(list(parts))}, and no {split}. Give one's folder."
            )
        if others := [
            str(at) for at in options if not suffix and at not in parts.values() and at.name != "labels"
        ]:
            log.warning(f"{folder} has splits, so only {parts[split]} is read, and not {abridged(others)}.")
        return parts[split]
    inner = listed(folder)  # Unpacking an archive often adds a level.
    return (
        part_of(inner[0], split)
        if len(inner) == 1 and inner[0].is_dir() and not inner[0].is_symlink()
        else None
    )


def _visible(folder: Path) -> list[Path]:
    names = os.listdir(folder) if folder.is_dir() else []
    return [folder / name for name in sorted(names) if not is_dropping(name)]


def entries(file: Path, split: str) -> list[Path]:
    """The folders and lists of images that a data.yaml gives for a split."""
    found = _entries(file)[split]
    if not found:
        raise UserError(f"{file} has no `{split}`. Add it, or give the folder of images itself.")
    if missing := [name for name, at in found.items() if not at]:
        raise UserError(
            f"{file}: `{split}` names {abridged(missing)}, which isn't there. Correct it, or `path`."
        )
    return list(filter(None, found.values()))


def all_entries(file: Path) -> list[Path]:
    return [at for own in _entries(file).values() for at in own.values() if at]


def _entries(file: Path) -> dict[str, dict[str, Path | None]]:
    """By split and by entry. An entry that had to be looked for never takes another entry's place."""
    content, names = read_yaml(file), {}
    root = portable(str(content.get("path") or "."))
    for split, keys in SPLIT_NAMES.items():
        given: Any = next(filter(None, map(content.get, keys)), [])
        names[split] = [
            name
            for name in map(str, given if isinstance(given, list) else [given])
            if name not in ("null", "~")
        ]
    found: dict[Path, Path | None] = {}
    for name in sorted(
        {portable(one) for own in names.values() for one in own},
        key=lambda name: (is_foreign(name) or ".." in name.parts, name),
    ):
        found[name] = next((at for at in _places(file.parent, root, name) if at not in found.values()), None)
    return {split: {name: found[portable(name)] for name in own} for split, own in names.items()}


def is_foreign(name: Path) -> bool:
    """Whether it starts from a root or a drive, which may be another machine's."""
    return name.is_absolute() or ":" in str(name)


def _places(here: Path, root: Path, name: Path) -> list[Path]:
    """`path` is often that of another machine, and Roboflow's entries start with a `..` too many."""
    parts = [part for part in name.parts if part not in ("..", name.anchor)]
    stated, own = root.expanduser() / name, Path(*parts)
    places = [own, stated] if ".." in name.parts and root == Path() else [stated, own]
    places += [Path(*parts[start:]) for start in range(len(parts) * is_foreign(name))]
    return [Path(at) for place in places if os.path.exists(at := within(here, place))]


def coco_file(folder: Path, json: list[Path], image_stems: set[str], split: str) -> Path | None:
    """Among a folder's JSON files, the one with this split's boxes."""
    others = [file for file in json if composed(file.stem) not in image_stems and file.name != "notes.json"]
    options = [file for file in others if not file.name.startswith(("captions_", "person_keypoints_"))]
    options = list(filter(Path.is_file, options))
    options = [file for file in options if file.stat().st_size > 16 * MIB or b'"images"' in file.read_bytes()]
    words = {file: set(re.findall("[a-z]+", str(file.relative_to(folder)).lower())) for file in options}
    own = [file for file in options if not words[file].isdisjoint(SPLIT_NAMES[split])] or options
    if len(own) > 1:
        raise UserError(f"{folder} has several COCO files: {abridged(list(map(str, own)))}. Give one.")
    return own[0] if own else None
