import shutil

import polars as pl
import pytest

from tests.programs import ROOT, blocks, iodpipe
from tests.samples import TINY, make_scenes


@pytest.mark.slow
def test_a_detector_is_one_new_package_as_the_docs_write_it(here):
    shutil.copytree(ROOT / "iodpipe", here / "iodpipe", ignore=shutil.ignore_patterns("__pycache__"))
    (package := here / "iodpipe/detectors/gfl_pafpn").mkdir()
    for name, code in zip(
        ["__init__.py", "model.py"], blocks("docs/extending.md", "python")[-2:], strict=True
    ):
        (package / name).write_text(code)
    iodpipe("ingest", make_scenes(here / "scenes", 4), "--out=data")
    iodpipe("split", "data", "--class=arch", "--class=ball", "--out=step")
    recipe = str(TINY).replace("None", "null")
    iodpipe("train", "step/labels.parquet", "--detector=gfl_pafpn", "--set", recipe, "--out=model")
    assert b"neck.pafpn_convs" in (here / "model/weights.safetensors").read_bytes()
    assert pl.read_parquet("model/history.parquet")["loss"].item() > 0
