"""The detectors that a config can name: every package in `iodpipe.detectors`."""

import pkgutil
from importlib import import_module
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from iodpipe import detectors
from iodpipe.detectors.kind import DetectorKind
from iodpipe.messages.errors import suggestion

DETECTORS: dict[str, DetectorKind] = {
    found.name: import_module(f"{detectors.__name__}.{found.name}").KIND
    for found in pkgutil.iter_modules(detectors.__path__)
    if found.ispkg
}
OWN_DETECTORS = [name for name, kind in DETECTORS.items() if not kind.is_foreign]
"""Those that a name is enough for."""


def _known(name: str) -> str:
    if name not in DETECTORS:
        raise ValueError(f"there is no detector '{name}'. {suggestion(name, OWN_DETECTORS)}")
    return name


DetectorName = Annotated[str, AfterValidator(_known)]


def kind_of(info: ValidationInfo) -> DetectorKind:
    """If `detector` was wrong, that is reported already, and any detector serves to check the rest."""
    return DETECTORS[info.data.get("detector", "gfl")]
