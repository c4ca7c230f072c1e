"""Which classes each step learns, and from which images."""

import random
import re
from collections import Counter
from collections.abc import Iterable
from itertools import accumulate, chain, pairwise
from typing import Any, Literal

from iodpipe.config.settings import Settings
from iodpipe.messages.errors import UserError, suggestion

Protocol = Literal["with_new_classes", "all", "disjoint"]


class Shuffle(Settings):
    shuffle: int


ClassOrder = Literal["alphabetical", "dataset"] | Shuffle | list[str]
Steps = str | list[list[str]]


def parse_order(given: Any) -> ClassOrder:
    if isinstance(given, list):
        return _distinct([_name(name) for name in given])
    if isinstance(given, dict):
        return Shuffle.model_validate(given)
    if given not in ("alphabetical", "dataset"):
        raise ValueError(f"{given!r} must be alphabetical, dataset, {{shuffle: SEED}} or a list of names.")
    return given


def parse_steps(given: Any) -> Steps:
    if isinstance(given, list) and given and all(isinstance(group, list) and group for group in given):
        groups = [[_name(name) for name in group] for group in given]
        _distinct(classes_of(groups))
        return groups
    text = re.sub(r"\s*([+x])\s*", r"\1", str(given).strip().lower().replace("×", "x"))
    term = r"[1-9]\d{0,4}(x[1-9]\d{0,2})?"
    if not re.fullmatch(rf"{term}(\+{term})*", text):
        raise ValueError(f"{given!r} must be like 10+10 or 40+10x4, or lists of names: [[cat, dog], [bus]].")
    return text


def classes_of(groups: Iterable[list[str]]) -> list[str]:
    return list(chain.from_iterable(groups))


def sizes(steps: Steps) -> list[int]:
    """The number of classes in each step: `4+2x2` gives 4, 2, 2."""
    if isinstance(steps, list):
        return [len(group) for group in steps]
    terms = [term.partition("x") for term in steps.split("+")]
    return [int(size) for size, _, times in terms for _ in range(int(times or 1))]


def class_groups(order: ClassOrder, steps: Steps, available: list[str]) -> list[list[str]]:
    """Each step's classes. `available` is in the data set's own order."""
    named = classes_of(steps) if isinstance(steps, list) else order
    if isinstance(named, list):
        for name in named:
            if name not in available:
                raise UserError(f"The training data has no class '{name}'. {suggestion(name, available)}")
    order = named if isinstance(named, list) else order
    names = ordered(order, available)
    bounds = [0, *accumulate(sizes(steps))]
    if bounds[-1] > len(names):
        raise UserError(f"`steps: {steps}` needs {bounds[-1]} classes, but there are only {len(names)}.")
    return [names[start:stop] for start, stop in pairwise(bounds)]


def shares(groups: list[list[str]]) -> list[tuple[float, float]]:
    """Under `disjoint`, each step's range of the shuffled images, in proportion to its classes."""
    bounds = [0, *accumulate(map(len, groups))]
    return list(pairwise(bound / bounds[-1] for bound in bounds))


def ordered(order: ClassOrder, available: list[str]) -> list[str]:
    if isinstance(order, list):
        return [name for name in order if name in available]
    names = sorted(available, key=str.casefold) if order == "alphabetical" else list(available)
    if isinstance(order, Shuffle):
        random.Random(order.shuffle).shuffle(names)
    return names


def _name(given: Any) -> str:
    if type(given) not in (str, int):
        raise ValueError(f"YAML read a class name as {given!r}. Put it in quotes.")
    return str(given)


def _distinct(names: list[str]) -> list[str]:
    for name, count in Counter(names).items():
        if count > 1:
            raise ValueError(f"the class '{name}' is listed {count} times. A class is learned once.")
    return names
