"""Data as labelling tools, converters and operating systems leave it."""

import contextlib
import json
import os
import tempfile
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import ExifTags, Image

from iodpipe.config.yaml_files import read_config
from iodpipe.data import images
from iodpipe.data.dataset import Dataset
from iodpipe.data.readers import read_listing
from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError
from iodpipe.messages.progress import log
from tests import stubs
from tests.data.test_readers import BOXES, CLASSES, a_box, picture

NAMES = "names: [cat, dog]\n"
pytestmark = pytest.mark.usefixtures("here")


def write(path, text):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_text(text)


def yolo_text(boxes, more=lambda *_: []):
    lines = []
    for name, *corners in boxes:
        x1, y1, x2, y2 = np.divide(corners, [100, 80] * 2).tolist()
        lines.append(
            [CLASSES.index(name), (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1, *more(x1, y1, x2, y2)]
        )
    return "".join(" ".join(map(str, line)) + "\n" for line in lines)


def voc_text(boxes, more=""):
    corners = "<xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax>"
    objects = (
        f"<object><name>{name}</name><bndbox>{corners.format(x1 + 1, y1 + 1, x2, y2)}</bndbox>{more}</object>"
        for name, x1, y1, x2, y2 in boxes
    )
    return f"<annotation>{''.join(objects)}</annotation>"


def labelme_text(boxes):
    return json.dumps(
        {
            "shapes": [
                {"label": name, "points": [[x2, y1], [x1, y2]], "shape_type": "rectangle"}
                for name, x1, y1, x2, y2 in boxes
            ]
        }
    )


def coco_text(boxes, image, **more):
    rows = [
        {"image_id": 1, "category_id": CLASSES.index(name), "bbox": [x1, y1, x2 - x1, y2 - y1], **more}
        for name, x1, y1, x2, y2 in boxes
    ]
    categories = [{"id": index, "name": name} for index, name in enumerate(CLASSES)]
    return json.dumps({"images": [{"id": 1, **image}], "categories": categories, "annotations": rows})


def coco_of(name):
    return lambda boxes: coco_text(boxes, {"file_name": name})


def found(source, split="train"):
    data = Dataset.from_listing(read_listing(Path(source), split), check_images=True)
    rows = data.targets.select("class_name", *CORNERS).rows()
    return [(name, *(round(value, 2) for value in corners)) for name, *corners in rows]


@pytest.fixture
def warnings(monkeypatch):
    monkeypatch.setattr(log, "warning", (said := []).append)
    return said


NFD = unicodedata.normalize("NFD", "é")
OTHER = "0 0.5 0.5 0.1 0.1"
LAYOUTS = {
    # The source, its image, and each other file's text, or the function that gives it from the boxes.
    "data.yaml": (
        "d/data.yaml",
        "d/images/b/a.jpg",
        {"d/labels/b/a.txt": yolo_text, "d/data.yaml": NAMES + "path: /elsewhere/d\ntrain: [images/b]"},
    ),
    "Roboflow's root": (
        "d",
        "d/train/images/a.jpg",
        {
            "d/train/labels/a.txt": yolo_text,
            "d/valid/labels/a.txt": OTHER,
            "d/valid/images/b.jpg": "",
            "d/data.yaml": NAMES + "train: ../train/images\nval: ../valid/images",
        },
    ),
    "Roboflow's COCO root": (
        "d",
        "d/train/a.jpg",
        {"d/train/_annotations.coco.json": coco_of("a.jpg"), "d/valid/_annotations.coco.json": "{}"},
    ),
    "an unpacked root": (
        "d",
        "d/x/images/Train/a.jpg",
        {
            "d/x/labels/Train/a.txt": yolo_text,
            "d/x/images/Validation/b.jpg": "",
            "d/x/classes.txt": "cat\ndog",
        },
    ),
    "a root with lists": (
        "d",
        "d/obj/a.jpg",
        {
            "d/obj/a.txt": yolo_text,
            "d/obj/b.jpg": "",
            "d/train.txt": "data/obj/a.jpg",
            "d/valid.txt": "data/obj/b.jpg",
            "d/obj.names": "cat\ndog",
            "d/coco.names": "person",
        },
    ),
    "VOC with droppings": (
        "d/Annotations",
        "d/images/a.jpg",
        {
            "d/Annotations/a.xml": voc_text,
            "d/Annotations/backup/a.xml": voc_text([]),
            "d/Annotations/drawn/a.jpg": "",
        },
    ),
    "nested": (
        "d/images/train",
        "d/images/train/x/y/a.jpg",
        {"d/labels/train/x/y/a.txt": yolo_text, "d/data.yaml": NAMES},
    ),
    "Darknet": (
        "d/train.txt",
        "d/JPEGImages/a.jpg",
        {"d/labels/a.txt": yolo_text, "d/my.names": "cat\ndog", "d/train.txt": "/home/me/d/JPEGImages/a.jpg"},
    ),
    "Roboflow's Darknet": ("d", "d/a.jfif", {"d/a.txt": yolo_text, "d/_darknet.labels": "cat\ndog"}),
    "droppings": (
        "d",
        "d/a.jpg",
        {
            "d/a.txt": yolo_text,
            "d/classes.txt": "cat\ndog",
            "d/._b.yaml": "\0",
            "d/__MACOSX/a.jpg": "",
            "d/.ipynb_checkpoints/a.txt": OTHER,
            "d/@eaDir/a.jpg/thumb.jpg": "",
            "d/project.xml": "<project/>",
        },
    ),
    "YOLO with accents": (
        "d/images",
        f"d/images/{NFD}/{NFD}.jpg",
        {"d/labels/é/é.txt": yolo_text, "d/classes.txt": "cat\ndog"},
    ),
    "COCO with accents": ("d/a.json", f"d/{NFD}.jpg", {"d/a.json": coco_of("é.jpg")}),
    "FiftyOne's COCO": ("d", "d/data/a.jpg", {"d/labels.json": coco_of("a.jpg")}),
    "FiftyOne's VOC": ("d/labels", "d/data/a.jpg", {"d/labels/a.xml": voc_text}),
    "COCO's root": (
        "d",
        "d/train2017/a.jpg",
        {
            "d/annotations/instances_train2017.json": coco_of("a.jpg"),
            "d/annotations/instances_val2017.json": coco_of("b.jpg"),
        },
    ),
    "LVIS": (
        "d/annotations/lvis.json",
        "d/val2017/a.jpg",
        {
            "d/annotations/lvis.json": lambda boxes: coco_text(
                boxes, {"coco_url": "http://host.example/val2017/a.jpg"}
            )
        },
    ),
    "Label Studio": (
        "d",
        "d/images/a b.jpg",
        {"d/result.json": coco_of("/data/local-files/?d=shots/a%20b.jpg")},
    ),
    "VOC's root": (
        "d",
        "d/JPEGImages/a.jpg",
        {
            "d/Annotations/a.xml": voc_text,
            "d/Annotations/b.xml": "",
            "d/ImageSets/Main/train.txt": "a",
            "d/ImageSets/Main/val.txt": "b",
        },
    ),
    "nested VOC": ("d/Annotations", f"d/JPEGImages/x/{NFD}.jpg", {"d/Annotations/x/é.xml": voc_text}),
    "PaddleDetection": (
        "d/train.txt",
        "d/i/a.jpg",
        {"d/x/a.xml": voc_text, "d/train.txt": "./i/a.jpg ./x/a.xml"},
    ),
    "LabelMe": ("d", "d/a.jpg", {"d/a.json": labelme_text}),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=12)
@given(boxes=st.lists(a_box(), unique=True, max_size=5))
def test_every_layout_gives_the_boxes_that_were_written(layout, boxes):
    source, image, files = LAYOUTS[layout]
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        picture(Path(image))
        for name, text in files.items():
            write(name, text(boxes) if callable(text) else text)
        assert found(source) == boxes
        assert list(read_listing(Path(source)).images) == [image]


def one_image(text, settings=""):
    picture(Path("d/images/a.jpg"))
    write("d/labels/a.txt", text)
    write("d/data.yaml", NAMES + settings)
    return "d/images"


def points(x1, y1, x2, y2):
    return [x1, y1, (x1 + x2) / 2, y2, x2, y1]


@pytest.mark.parametrize(
    ("more", "settings"),
    [
        (points, "kpt_shape: [3, 2]"),
        (lambda *box: [*points(*box), 0.9], ""),
        (lambda x1, y1, x2, y2: [x1, y1, 2, 0, 0, 0], ""),
        (lambda x1, y1, x2, y2: [x1, y1, 0.9, x2, y2, 0.4, x1, y2, 0.7], ""),
        (lambda *_: [0.87], ""),
        (lambda *_: [312], ""),
        (lambda *_: [0.87, 12], ""),
    ],
)
def test_what_follows_a_yolo_box_is_not_taken_for_a_polygon(more, settings):
    assert found(one_image(yolo_text(BOXES, more), settings)) == BOXES


@pytest.mark.parametrize("tail", ["", " 0.9", " 0.9 7"])
def test_polygons_and_oriented_boxes_give_the_box_around_them(tail):
    diamond, pentagon = "0.3 0.25 0.5 0.5 0.3 0.75 0.1 0.5", "0.1 0.25 0.5 0.25 0.5 0.5 0.4 0.75 0.1 0.6"
    assert found(one_image(f"0 {diamond}{tail}")) == BOXES[:1]
    assert found(one_image(f"0 {diamond}{tail}\n1 {pentagon}{tail}")) == [BOXES[0], ("dog", *BOXES[0][1:])]


@pytest.mark.parametrize(
    ("more", "settings", "message"),
    [
        (points, "", "keypoints, or polygons"),
        (points, "kpt_shape: [17, 3]", "needs 55"),
        (lambda *_: [-1.2], "", "no confidence or track id"),
    ],
)
def test_ambiguous_rows_are_refused(more, settings, message):
    with pytest.raises(UserError, match=message):
        found(one_image(yolo_text(BOXES, more), settings))


def test_names_files_that_disagree(warnings):
    source = one_image(yolo_text(BOXES), "train: images")
    write("d/labels/classes.txt", "cat")
    assert (found(source), warnings) == (BOXES, [])
    write("d/labels/classes.txt", "dog\ncat")
    with pytest.raises(UserError, match=r"classes\.txt and d/data\.yaml name the classes differently"):
        found(source)
    assert found("d/data.yaml") == BOXES and "is ignored" in warnings[0]


def test_each_subfolder_may_have_its_own_names_and_be_a_link():
    for folder, names in (("d/one", "cat\ndog"), ("disk", "dog\ncat")):
        picture(Path(folder, "a.jpg"))
        write(f"{folder}/a.txt", yolo_text(BOXES[:1]))
        write(f"{folder}/classes.txt", names)
    Path("d/two").symlink_to("../disk")
    Path("d/one/loop").symlink_to("..")
    assert [box[0] for box in found("d")] == ["cat", "dog"]
    Path("disk").rename("unmounted")
    with pytest.raises(UserError, match="d/two is a broken link"):
        found("d")


def test_the_key_decides_which_split_of_a_data_yaml_is_read():
    for split, boxes in (("train", BOXES), ("val", BOXES[:1])):
        picture(Path(f"d/images/{split}/{split}.jpg"))
        write(f"d/labels/{split}/{split}.txt", yolo_text(boxes))
    write("d/data.yaml", NAMES + "train: images/train\nval: images/val")
    with pytest.MonkeyPatch.context() as patch:
        stubs.use_stubs(patch)
        (data,) = (
            stubs.run({"steps": [dict.fromkeys(["train", "val"], "d/data.yaml")]}).manifest.variants[0].data
        )
    assert [Dataset.load(Path(data[split])).boxes.height for split in ("train", "val")] == [2, 1]
    with pytest.raises(UserError, match="has no `test`"):
        found("d/data.yaml", "test")


def test_an_absent_folder_of_a_data_yaml_is_not_replaced_by_another():
    one_image(yolo_text(BOXES), "train: images\nval: /unmounted/valid/images")
    assert found("d") == BOXES
    with pytest.raises(UserError, match="names /unmounted/valid/images, which isn't there"):
        found("d/data.yaml", "val")


def test_nothing_is_left_out_without_a_word(warnings):
    write("d/classes.txt", "cat\ndog")
    for name in "abcd":
        picture(Path(f"d/{name}.jpg"))
    for name in "ab":
        write(f"d/{name}.txt", yolo_text(BOXES))
    write("d/c.xml", voc_text(BOXES))
    write("d/e.heic", "")
    assert list(read_listing(Path("d")).images) == ["d/a.jpg", "d/b.jpg", "d/d.jpg"]
    assert all(
        word in " ".join(warnings) for word in ("only VOC labels, and are left out: c", "d/d.jpg", "d/e.heic")
    )
    write("d/e.txt", OTHER)
    with pytest.raises(UserError, match="we don't read HEIC images"):
        found("d")


def coco_file(boxes, image=None, **more):
    picture(Path("a.jpg"))
    write("a.json", coco_text(boxes, {"file_name": "a.jpg"} | (image or {}), **more))
    return "a.json"


def test_swapped_corners_fractions_rotation_and_floats():
    assert found(coco_file([("cat", 50, 60, 10, 20)], iscrowd=0.0, area=-1600)) == BOXES[:1]
    assert found(coco_file([("cat", 0.1, 0.25, 0.5, 0.75)])) == BOXES[:1]
    assert found(coco_file([("cat", 10, 30, 50, 50)], attributes={"rotation": 90})) == [
        ("cat", 20, 20, 40, 60)
    ]
    picture(Path("d/a.jpg"))
    turned = "<attributes><attribute><name>rotation</name><value>270</value></attribute></attributes>"
    write("d/a.xml", voc_text([("cat", 10, 30, 50, 50)], turned))
    assert found("d") == [("cat", 20, 20, 40, 60)]
    write("d/a.xml", voc_text([("cat", 49, 59, 11, 21)]))
    assert found("d") == BOXES[:1]


@pytest.mark.parametrize(
    ("boxes", "message"),
    [
        ([("cat", 0.5, 0.5, 0.7, 0.7)], "YOLO's centres"),
        ([("cat", 0.1, 0.25, 0.5, 0.75), BOXES[1]], "1 of 2 boxes"),
        ([("cat", 60, 40, 150, 110), ("dog", 50, 30, 140, 100)], "x1, y1, x2, y2"),
    ],
)
def test_boxes_in_another_convention_are_refused(boxes, message):
    with pytest.raises(UserError, match=message):
        found(coco_file(boxes))


def test_a_turned_photo_with_its_stored_size_is_read_only_if_the_boxes_tell():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    for boxes in (BOXES, BOXES[:1]):
        source = coco_file(boxes, {"width": 80, "height": 100})
        Image.new("RGB", (80, 100)).save("a.jpg", exif=exif)
        with pytest.raises(UserError, match="EXIF") if len(boxes) == 1 else contextlib.nullcontext():
            assert found(source) == boxes


def test_an_encoding_or_a_format_that_we_dont_read_is_named():
    picture(Path("d/a.jpg"))
    write("d/a.xml", '<?xml version="1.0" encoding="Shift_JIS"?>' + voc_text(BOXES))
    write("tasks.json", '[{"data": {"image": "a.jpg"}}]')
    write("my.yaml", "steps: [[007], ['08']]")
    for read, file, message in (
        (found, "d", "Shift_JIS"),
        (found, "tasks.json", "export as COCO"),
        (read_config, "my.yaml", "in quotes"),
    ):
        with pytest.raises(UserError, match=message):
            read(Path(file))


@pytest.mark.parametrize(
    ("name", "dtype", "low", "high", "shape"),
    [
        ("a.png", np.uint16, 300, 900, ()),
        ("a.png", np.uint16, 300, 900, (3,)),
        ("a.tif", np.uint16, 300, 900, (3,)),
        ("a.png", np.uint16, 30000, 30100, ()),
        ("a.png", np.uint16, 0, 65535, (3,)),
        ("a.tif", np.float32, -4.5, 20.5, ()),
        ("a.tif", np.int32, -70000, 5, ()),
    ],
)
def test_deep_images_keep_their_contrast(name, dtype, low, high, shape):
    pixels = np.full((80, 100, *shape), low, dtype)
    pixels[20:60, 10:50] = high
    pixels[70, 90] = np.nan if dtype == np.float32 else 0  # A dead one.
    cv2.imwrite(name, pixels)
    decoded = images.decode(name)
    assert (decoded.shape, decoded[0, 0].tolist(), decoded[30, 30].tolist()) == (
        (80, 100, 3),
        [0] * 3,
        [255] * 3,
    )


@pytest.mark.parametrize("suffix", ["jpg", "webp", "avif", "tif"])
def test_an_orientation_in_xmp_alone_turns_nothing(suffix):
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6"/></x:xmpmeta>'
    Image.new("RGB", (100, 80)).save(
        name := f"a.{suffix}", **{"tiffinfo": {700: xmp}} if suffix == "tif" else {"xmp": xmp}
    )
    assert images.sizes([name]) == [images.decode(name).shape[1::-1]] == [(100, 80)]


def test_a_cut_off_png_has_a_size_but_fails_the_check():
    Image.fromarray(np.random.default_rng(0).integers(255, size=(80, 100, 3), dtype=np.uint8)).save("a.png")
    os.truncate("a.png", 5000)
    assert images.sizes(["a.png"]) == [(100, 80)]
    with pytest.raises(UserError, match="truncated"):
        images.sizes(["a.png"], decode=True)
