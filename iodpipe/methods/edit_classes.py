"""Renaming, merging and dropping a model's classes. No weight changes, so the other classes' boxes stay."""

import shutil
from pathlib import Path

import torch

from iodpipe.detectors import folder, thresholds
from iodpipe.detectors.card import (
    BRANCH_BACKBONE,
    BRANCHES,
    HISTORY,
    PROTOTYPES,
    STATISTICS,
    WEIGHTS,
    Card,
    features_file,
)
from iodpipe.messages.errors import UserError, suggestion
from iodpipe.methods.replay import tensor_files
from iodpipe.methods.replay.prototypes import Prototypes
from iodpipe.storage.copies import features_folder
from iodpipe.storage.files import new_folder
from iodpipe.storage.formats import provenance

DROPPED = -1


def new_names(classes: list[str], renames: list[str], drops: list[str]) -> list[str | None]:
    """For each class, from entries such as OLD=NEW. A name may itself hold a `=`."""
    asked: dict[str, str | None] = {}
    for entry, dropped in [*((one, False) for one in renames), *((one, True) for one in drops)]:
        fitting = [name for name in classes if (entry == name if dropped else entry.startswith(f"{name}="))]
        if not dropped and "=" not in entry:
            raise UserError(f"--rename {entry}: write it as OLD=NEW.")
        if not fitting:
            name = entry if dropped else entry.partition("=")[0]
            raise UserError(f"The model has no class '{name}'. {suggestion(name, classes)}")
        old = max(fitting, key=len)
        new = None if dropped else entry[len(old) + 1 :].strip()
        if new is not None and not (new and new.isprintable()):
            raise UserError(f"--rename {entry!r}: the new name is empty or has a control character.")
        if asked.setdefault(old, new) != new:
            raise UserError(f"'{old}' is changed twice. Keep one --rename or --drop of it.")
    if not asked:
        raise UserError("Give --rename OLD=NEW or --drop NAME.")
    if not any(names := [asked.get(name, name) for name in classes]):
        raise UserError("That would drop every class.")
    return names


def edit_classes(model: Path, renames: list[str], drops: list[str], out: Path) -> list[str]:
    """Gives the new model's classes."""
    with new_folder(out) as draft:
        names = write_edited(model, renames, drops, draft)
        classes = Card.read(draft).classes
        if names == classes and (file := features_file(model, PROTOTYPES)).exists():
            columns, metadata = tensor_files.read(file, Prototypes._fields, "prototypes")
            with new_folder(features_folder(out)) as features:
                Prototypes(*columns).write(features / PROTOTYPES, classes, metadata["layer"])
    return classes


def write_edited(model: Path, renames: list[str], drops: list[str], out: Path) -> list[str | None]:
    """Into a folder that exists, and without prototypes. Gives each class's new name."""
    card = Card.read(model)
    names = new_names(card.classes, renames, drops)
    classes = list(dict.fromkeys(filter(None, names)))
    indices = [classes.index(name) if name else DROPPED for name in names]
    edited = card.model_copy(
        update={
            "groups": [classes],
            "renumbering": _renumbering(card, indices) if names != classes else card.renumbering,
            "provenance": card.provenance | {"edit-classes": provenance()},
        }
    )
    folder.write_card(out, edited)
    for file in filter(Path.exists, (model / name for name in (WEIGHTS, BRANCHES, BRANCH_BACKBONE, HISTORY))):
        shutil.copyfile(file, out / file.name)
    if tuned := thresholds.read(model):
        pairs = [
            (new, tuned[old]) for old, new in zip(card.classes, names, strict=True) if new and old in tuned
        ]
        thresholds.write(out, dict(sorted(pairs, key=lambda pair: -pair[1])))  # Of merged ones, the lowest.
    if (model / STATISTICS).exists():
        _keep_statistics(model, indices, out)
    return names


def _renumbering(card: Card, indices: list[int]) -> list[list[int]]:
    """After the last branch, and after any earlier edit there."""
    *earlier, last = (card.renumbered_after(count) for count in range(len(card.branches) + 1))
    return [
        *earlier,
        [DROPPED if index == DROPPED else indices[index] for index in last] if last else indices,
    ]


def _keep_statistics(model: Path, indices: list[int], out: Path) -> None:
    """A merged class has none, since no one Gaussian describes it. The next step measures it anew."""
    stored = folder.read_weights(model / STATISTICS)
    for name in stored.keys() - {"scatter"}:
        rows = stored[name]
        stored[name] = torch.zeros(max(indices) + 1, *rows.shape[1:])
        for old, new in enumerate(indices[: len(rows)]):
            if new != DROPPED and indices.count(new) == 1:
                stored[name][new] = rows[old]
    folder.write_weights(out / STATISTICS, stored)
