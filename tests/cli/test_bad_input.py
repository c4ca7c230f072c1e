"""Bad input gets a message, and costs the user nothing."""

import json
import os
from pathlib import Path

import polars as pl
import pytest
from PIL import Image

from iodpipe.config.yaml_files import read_config
from iodpipe.messages.errors import UserError
from tests.detectors import stock
from tests.programs import snakemake
from tests.samples import TINY, edit_json, make_scenes
from tests.stages import call

ANCHORS = "a0: &a0 [x, x]\n" + "".join(
    f"a{n + 1}: &a{n + 1} [{', '.join([f'*a{n}'] * 9)}]\n" for n in range(12)
)


@pytest.fixture(autouse=True)
def labels(here):
    call("ingest", make_scenes(Path("scenes"), 6), "--out=data")
    call("split", "data", "--class=arch", "--class=ball", "--out=step")


@pytest.fixture
def model():
    return stock.saved(Path("model"), stock.two_stage(2), [["arch", "ball"]])


@pytest.mark.parametrize("text", [ANCHORS + "steps: *a12", "steps: &a [*a]", "steps: " + "[" * 5000])
def test_yaml_that_explodes_is_refused(text):
    Path("my.yaml").write_text(text)
    with pytest.raises(UserError, match=r"my\.yaml (has over 200,000 values|is not valid)"):
        read_config(Path("my.yaml"))


def test_nested_anchors_are_refused_under_snakemake_too(here):
    Path("my.yaml").write_text(ANCHORS + "steps: *a12")
    assert "anchors" in snakemake(here, None, "--configfile", "my.yaml", fails=True)


@pytest.mark.parametrize("name", ["a\nb.jpg", os.fsdecode(b"caf\xe9.jpg")])
def test_a_file_name_that_no_table_can_hold_is_named(name, model):
    Path("scenes/000000.jpg").rename(Path("scenes", name))
    Path("scenes/000001.txt").write_text("0 0.5 0.5 0.2 0.2")
    Path("scenes/classes.txt").write_text("arch")
    Path("scenes/annotations.json").unlink()
    with pytest.raises(UserError, match="Rename it"):
        call("check", "scenes")
    with pytest.raises(UserError, match="Rename it"):
        call("predict", model, "scenes", "--out=found.parquet")
    assert pl.read_parquet("found.parquet")["image"].n_unique() == 5


def test_predict_writes_the_rest_and_names_the_bad_images(model):
    os.truncate("scenes/000001.jpg", 900)
    Path("scenes/000002.jpg").write_text("no image")
    with pytest.raises(UserError, match=r"(?s)2 image.*000001.*truncated.*000002.*rest is in found"):
        call("predict", model, "scenes", "--out=found.parquet", "--draw=drawn")
    assert pl.read_parquet("found.parquet")["image"].n_unique() == len(os.listdir("drawn")) == 4
    with pytest.raises(UserError, match="2 image"):
        call("--once", "predict", model, "scenes", "--out=stored.parquet")
    assert not Path("stored.parquet").exists()


@pytest.mark.parametrize("suffix", ["png", "jpg"])
def test_a_sheet_replaces_only_a_sheet(suffix):
    Image.new("RGB", (9, 9)).save(mine := Path(f"holiday.{suffix}"))
    with pytest.raises(UserError, match="isn't a sheet of ours"):
        call("inspect", "step/labels.parquet", f"--sheet={mine}")
    assert Image.open(mine).size == (9, 9)
    for limit in (1, 3):
        call("inspect", "step/labels.parquet", f"--sheet=sheet.{suffix}", f"--limit={limit}")


@pytest.mark.parametrize("other", ["mine.parquet", "data/images.parquet", "step/labels.parquet"])
def test_a_table_replaces_only_what_the_same_command_wrote(other):
    pl.DataFrame({"mine": [1]}).write_parquet("mine.parquet")
    before = Path(other).read_bytes()
    with pytest.raises(UserError, match="which this command didn't make"):
        call("negatives", "data", f"--out={other}")
    with pytest.raises(UserError, match=r"didn't make|already exists"):
        call("--once", "--revision=1", "ingest", "scenes/annotations.json", "--out=scenes")
    assert Path(other).read_bytes() == before
    for _ in range(2):
        call("negatives", "data", "--out=empty.parquet")


def test_objects_too_small_to_learn_stop_the_training():
    def shrink(content):
        for box in content["annotations"]:
            box["bbox"] = [17, 17, 3, 3]

    edit_json(Path("scenes/annotations.json"), shrink)
    call("ingest", "scenes/annotations.json", "--out=tiny")
    call("split", "tiny", "--class=arch", "--out=specks")
    with pytest.raises(UserError, match=r"too small to be learned: 100% of arch.*about 384"):
        call("train", "specks/labels.parquet", f"--set={json.dumps(TINY)}", "--out=trained")
