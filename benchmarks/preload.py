"""The slow imports, which a benchmark's processes then inherit."""

import warnings
from importlib import import_module

with warnings.catch_warnings(action="ignore"):
    for name in (
        "iodpipe.training.train",
        "mmdet.models",
        "mmdet.engine",
        "mmdet.datasets",
        "mmdet.evaluation",
    ):
        import_module(name)
