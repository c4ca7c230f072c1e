import os
import shutil
from pathlib import Path

import cv2
import numpy as np
import polars as pl
import pytest
import yaml
from PIL import ExifTags, Image

from iodpipe.data import images, tables
from iodpipe.messages.errors import UserError
from tests.samples import read
from tests.stages import call

NAMES = ["no", "1e3", "007", "null", "a: b #c", "[x]", "ü 🐟", 'it\'s "so"\\', "~", "never seen"]
BOX = (4.0, 6.0, 20.5, 15.25)

pytestmark = pytest.mark.usefixtures("here")


def picture(path, orientation=None, mode="RGB", **options):
    """Stored as 48 × 32, with a bright corner."""
    pixels = np.full((32, 48, 3), 40, np.uint8)
    pixels[:16, :16] = 250
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels).convert(mode).save(path, **options)
    return path


def export(rows, out="out", **columns):
    table = pl.DataFrame([(*row, 1.0) for row in rows], tables.BOXES, orient="row")
    tables.write(Path("labels.parquet"), table.with_columns(**columns), NAMES)
    call("export", "labels.parquet", "--to=yolo", f"--out={out}")


def as_a_trainer_reads(folder):
    """With PyYAML, OpenCV and YOLO's rule for a label's path: by original, the pixels and the boxes."""
    settings = yaml.safe_load(Path(folder, "data.yaml").read_text())
    assert settings["names"] == NAMES and Path(folder, settings["val"]).is_dir()
    originals, found = dict(pl.read_csv(Path(folder, "originals.csv")).rows()), {}
    for file in Path(folder, settings["train"]).glob("[!.]*.*"):
        label = "/labels/".join(str(file).rsplit("/images/", 1)).rsplit(".", 1)[0] + ".txt"
        pixels, boxes = cv2.imread(str(file), cv2.IMREAD_COLOR_RGB), []
        for line in Path(label).read_text().splitlines():
            index, *values = line.split()
            assert all(0 <= float(value) <= 1 for value in values)
            middle, size = np.reshape(values, (2, 2)).astype(float) * pixels.shape[1::-1]
            boxes.append((NAMES[int(index)], *np.r_[middle - size / 2, middle + size / 2].round(3).tolist()))
        found[originals[os.path.relpath(file, folder)]] = pixels, boxes
    return found


def test_awkward_images_and_names_reach_a_trainer_and_our_reader_unchanged():
    paths = [
        *map(picture, ["a/1.jpg", "b/1.jpg", "b/1.png", "b/1-2.jpg", "a/X.jpg", "b/x.JPG", "a/classes.jpg"]),
        *map(picture, ["a/images/v1.2.jpg", "a/.hidden.png", "a/scan.tif", "a/moving.gif", "a/odd.jfif"]),
        *(picture(f"turned/{turn}.{kind}", turn) for turn in range(2, 9) for kind in ("jpg", "png")),
        picture("a/print.jpg", mode="CMYK"),
        "a/sensor.png",
    ]
    Image.fromarray(np.arange(32 * 48, dtype=np.uint16).reshape(32, 48)).save("a/sensor.png")
    rows = [(path, NAMES[at % 9], *BOX[:3], BOX[3] + at / 4) for at, path in enumerate(paths)]
    export(rows)
    shutil.move("out", "images")

    found = as_a_trainer_reads("./images")
    assert len({file.name.lower() for file in Path("images/labels/train").iterdir()}) == len(paths)
    for path, *box in rows:
        assert found[path][1] == [tuple(box)]
        assert abs(found[path][0].astype(int) - images.decode(path)).mean() < 1, path
    assert Path("images/images/train/1.jpg").read_bytes() == Path("a/1.jpg").read_bytes()

    originals = {f"images/{copy}": path for copy, path in pl.read_csv("images/originals.csv").rows()}
    for source in ("images", "images/data.yaml"):
        back = read(Path(source))
        corners = pl.col(tables.CORNERS).round(3)
        boxes = back.boxes.select(pl.col("image").replace_strict(originals), "class_name", corners)
        assert (back.classes, sorted(boxes.rows())) == (NAMES, sorted(rows))


@pytest.mark.parametrize(
    ("column", "wanted", "unwanted"),
    [("role", "target", "proposal"), ("kept", True, False), ("crowd", False, True)],
)
def test_only_boxes_to_train_on_are_written_and_clipped(column, wanted, unwanted):
    one, other = picture("a/1.jpg"), picture("a/2.jpg")
    rows = [(one, "no", -5, 2, 60, 40), (one, "no", 50, 0, 60, 9), (one, "007", *BOX), (other, "no", *BOX)]
    export(rows, **{column: pl.Series([wanted, wanted, unwanted, unwanted])})
    found = as_a_trainer_reads("out")
    assert (found[one][1], found[other][1]) == ([("no", 0, 2, 48, 32)], [])


def test_a_trainer_that_rewrites_an_image_leaves_the_original():
    before = Path(picture("a/1.jpg")).read_bytes()
    export([("a/1.jpg", "no", *BOX)])
    Path("out/images/train/1.jpg").write_bytes(b"repaired")
    assert Path("a/1.jpg").read_bytes() == before


@pytest.mark.parametrize(
    ("paths", "out", "message"),
    [
        (["a/1.jpg"], "b", "already exists"),
        (["a/1.jpg"], "a/yolo", "holds your images"),
        (["a/1.jpg"], "link/yolo", "holds your images"),
        (["a/1.jpg", "a/gone.jpg"], "out", "a/gone.jpg"),
        ([], "out", "no box"),
    ],
)
def test_a_refusal_writes_nothing(paths, out, message):
    picture("a/1.jpg"), picture("b/1.jpg")
    Path("link").symlink_to("a")
    before = {*Path().rglob("*"), Path("labels.parquet")}
    with pytest.raises(UserError, match=message):
        export([(path, "no", *BOX) for path in paths], out)
    assert set(Path().rglob("*")) == before
