"""One typed function and one record for each stage. Every module here is imported, and so registers its own.

A stage imports what it works with only when it runs, so that planning and `--help` load no model library.
"""

import pkgutil
from importlib import import_module

from iodpipe.stages.record import STAGES

__all__ = ["STAGES"]

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
