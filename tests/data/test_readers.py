import contextlib
import json
import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image

from iodpipe.data.tables import CORNERS
from iodpipe.messages.errors import UserError
from tests.samples import edit_json, read

CLASSES = ["cat", "dog"]
BOXES = [("cat", 10, 20, 50, 60), ("dog", 0, 0, 100, 80)]


def picture(path):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.new("RGB", (100, 80)).save(path, "JPEG")


def coco(root, boxes=BOXES, name="a.jpg"):
    picture(root / "images" / name)
    annotations = [
        {"image_id": 0, "category_id": CLASSES.index(kind), "bbox": [x1, y1, x2 - x1, y2 - y1]}
        for kind, x1, y1, x2, y2 in boxes
    ]
    content = {
        "images": [{"id": 0, "file_name": name, "width": 100, "height": 80}],
        "categories": [{"id": index, "name": kind} for index, kind in enumerate(CLASSES)],
        "annotations": annotations,
    }
    (root / "labels.json").write_text(json.dumps(content))
    return root / "labels.json"


def voc(root, boxes=BOXES, name="a.jpg"):
    picture(root / "JPEGImages" / name)
    objects = "".join(
        f"<object><name>{kind}</name><bndbox><xmin>{x1 + 1}</xmin><ymin>{y1 + 1}</ymin>"
        f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>\n"
        for kind, x1, y1, x2, y2 in boxes
    )
    size = "<size><width>100</width><height>80</height></size>"
    for folder in ("Annotations", "ImageSets/Main"):
        (root / folder).mkdir(parents=True)
    (root / f"Annotations/{Path(name).stem}.xml").write_text(f"<annotation>{size}\n{objects}</annotation>")
    (root / "ImageSets/Main/train.txt").write_text(f"{Path(name).stem}\n")
    return root / "ImageSets/Main/train.txt"


def yolo(root, boxes=BOXES, name="a.jpg"):
    picture(root / "images" / name)
    lines = [
        f"{CLASSES.index(kind)} {(x1 + x2) / 200} {(y1 + y2) / 160} {(x2 - x1) / 100} {(y2 - y1) / 80}\n"
        for kind, x1, y1, x2, y2 in boxes
    ]
    (root / "labels").mkdir()
    (root / f"labels/{Path(name).stem}.txt").write_text("".join(lines))
    (root / "data.yaml").write_text("names: [cat, dog]\n")
    return root / "images"


def boxes_of(source):
    rows = read(source).targets.select("class_name", *CORNERS).rows()
    return [(kind, *(round(value, 3) for value in corners)) for kind, *corners in rows]


def replace(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


@st.composite
def a_box(draw):
    x1, y1 = draw(st.integers(0, 99)), draw(st.integers(0, 79))
    return (
        draw(st.sampled_from(CLASSES)),
        x1,
        y1,
        draw(st.integers(x1 + 1, 100)),
        draw(st.integers(y1 + 1, 80)),
    )


@pytest.mark.parametrize("write", [coco, voc, yolo])
@given(boxes=st.lists(a_box(), unique=True, max_size=5))
def test_every_format_gives_the_boxes_that_were_written(write, boxes):
    with tempfile.TemporaryDirectory() as folder:
        assert boxes_of(write(Path(folder), boxes)) == boxes


@pytest.mark.parametrize("write", [coco, voc, yolo])
@pytest.mark.parametrize("name", ["A.JPG", "a.b.c.jpeg", "über uns [1].jpg"])
def test_odd_file_names(tmp_path, write, name):
    assert boxes_of(write(tmp_path, name=name)) == BOXES


def test_a_yolo_batch_takes_its_own_names_before_those_of_the_folder_above(tmp_path):
    source = yolo(tmp_path / "second")
    (tmp_path / "second/data.yaml").rename(tmp_path / "second/pets.yaml")
    (tmp_path / "data.yaml").write_text("names: [bus, car]")
    assert boxes_of(source) == BOXES


def test_a_coco_file_takes_its_own_images_before_those_of_the_folder_above(tmp_path):
    source = coco(tmp_path / "second").rename(tmp_path / "second/train.json")
    picture(tmp_path / "train/a.jpg")
    assert read(source).images["image"].to_list() == [str(tmp_path / "second/images/a.jpg")]


@pytest.mark.parametrize("write", [coco, voc, yolo])
def test_bom_and_crlf(tmp_path, write):
    source = write(tmp_path)
    for path in tmp_path.rglob("*.*"):
        if path.suffix != ".jpg":
            path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert boxes_of(source) == BOXES


@pytest.mark.parametrize(
    ("write", "file", "old", "new"),
    [
        (coco, "labels.json", '"image_id": 0', '"image_id": "0"'),
        (coco, "labels.json", '"width": 100', '"width": -1'),
        (coco, "labels.json", '"a.jpg"', r'"images\\a.jpg"'),
        (coco, "labels.json", '"a.jpg"', r'"C:\\upload\\a.jpg"'),
        (coco, "labels.json", '"bbox"', '"iscrowd": 0, "area": null, "id": 0, "bbox"'),
        (voc, "Annotations/a.xml", "<size><width>100</width><height>80</height></size>", ""),
        (coco, "labels.json", '"width": 100, "height": 80', '"width": 0, "height": 0'),
        (coco, "labels.json", ', "width": 100, "height": 80', ""),
        (coco, "labels.json", "[10, 20, 40, 40]", '[10.0, 2e1, "40", 40.0], "segmentation": [], "ignore": 0'),
        (coco, "labels.json", '"a.jpg"', r'"\/data\/upload\/1\/a.jpg"'),
        (coco, "labels.json", '"images": [', '"info": {}, "images": [{"id": 0, "file_name": "a.jpg"}, '),
        (voc, "Annotations/a.xml", "<width>100</width><height>80", "<width>0</width><height>0"),
        (voc, "Annotations/a.xml", "<width>100</width><height>80", "<width>-1</width><height>-1"),
        (voc, "Annotations/a.xml", "<xmin>11</xmin><ymin>21</ymin>", "<ymin>21</ymin><xmin>11</xmin>"),
        (voc, "Annotations/a.xml", "<name>", "<difficult>0</difficult><pose>Unspecified</pose><name>"),
        (voc, "Annotations/a.xml", "<size>", r"<filename>C:\photos\a.jpg</filename><size>"),
        (voc, "Annotations/a.xml", "<xmax>50", "<xmax> 50.0 "),
        (voc, "Annotations/a.xml", "<size>", "<filename>before-renaming.jpg</filename><size>"),
        (
            voc,
            "Annotations/a.xml",
            "<name>",
            "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part><name>",
        ),
        (yolo, "labels/a.txt", "0 0.3 0.5 0.4 0.5", "\n0.0\t0.1 0.25 0.5 0.3 0.2 0.75 "),
        (yolo, "data.yaml", "[cat, dog]", "{1: dog, 0: cat}"),
    ],
)
def test_oddities_give_the_clean_result(tmp_path, write, file, old, new):
    source = write(tmp_path)
    replace(tmp_path / file, old, new)
    assert boxes_of(source) == BOXES


@pytest.mark.parametrize(
    ("write", "file", "old", "new", "message"),
    [
        (coco, "labels.json", '"image_id": 0', '"image_id": 7', "annotation 0 .* image 7"),
        (coco, "labels.json", '"category_id": 1', '"category_id": 9', "annotation 1 .* category 9"),
        (coco, "labels.json", "[10, 20, 40, 40]", "[10, 20, 40]", r"annotations\[0\].bbox"),
        (coco, "labels.json", "[10, 20, 40, 40]", '[10, 20, 40, "nan"]', "annotation 0 .* finite"),
        (coco, "labels.json", '"cat"', '" "', "class name '' is empty"),
        (coco, "labels.json", '"id": 1', '"id": 0', "stands for both cat and dog"),
        (coco, "labels.json", '"width": 100', '"width": 200', "resized or rotated"),
        (coco, "labels.json", '"a.jpg"', '"b.jpg"', "b.jpg: No such file"),
        (coco, "labels.json", "]}]}", "]}", "not a valid COCO"),
        (voc, "Annotations/a.xml", "<xmax>50", "<xmax>5,0", "object 1: <bndbox/xmax> is '5,0'"),
        (voc, "Annotations/a.xml", "</annotation>", "", "not valid XML"),
        (voc, "Annotations/a.xml", "<annotation>", '<!DOCTYPE a [<!ENTITY e "x">]><annotation>', "entities"),
        (voc, "ImageSets/Main/train.txt", "a", "a\nb", "line 2: there is no"),
        (yolo, "labels/a.txt", "1 0.5", "2 0.5", "line 2: class 2 has no name"),
        (yolo, "labels/a.txt", "0.3", "0,3", "line 1"),
        (yolo, "labels/a.txt", "0.3", "30", "looks like pixels"),
        (yolo, "data.yaml", "names", "labels", "must list the classes"),
    ],
)
def test_faults_name_the_file_and_the_record(tmp_path, write, file, old, new, message):
    source = write(tmp_path)
    replace(tmp_path / file, old, new)
    with pytest.raises(UserError, match=message) as error:
        read(source)
    assert str(tmp_path) in str(error.value)


IDS = st.lists(st.integers(0, 10**12) | st.text("abc-", min_size=1), min_size=3, max_size=3, unique_by=str)


@given(IDS, st.integers(0, 1), st.randoms())
def test_coco_ids_may_be_anything(ids, annotation_id, rng):
    def renumber(content):
        content["images"][0]["id"] = ids[2]
        for kind in content["categories"]:
            kind["id"] = ids[kind["id"]]
        rng.shuffle(content["categories"])
        for box in content["annotations"]:
            box.update(id=annotation_id, image_id=ids[2], category_id=ids[box["category_id"]])

    with tempfile.TemporaryDirectory() as folder:
        edit_json(source := coco(Path(folder)), renumber)
        assert boxes_of(source) == BOXES


@pytest.mark.parametrize(
    ("write", "file"), [(coco, "labels.json"), (voc, "Annotations/a.xml"), (yolo, "labels/a.txt")]
)
@given(data=st.data())
def test_a_garbled_file_is_read_or_refused_but_never_crashes(write, file, data):
    with tempfile.TemporaryDirectory() as folder:
        source, path = write(Path(folder)), Path(folder, file)
        content = path.read_bytes()
        at = data.draw(st.integers(0, len(content)))
        junk = data.draw(st.binary(max_size=3) | st.sampled_from([b"-", b"e99", b"nan", b'"', b"\n"]))
        path.write_bytes(content[:at] + junk + content[at + data.draw(st.integers(0, 3)) :])
        with contextlib.suppress(UserError):
            assert all(0 <= x1 < x2 <= 100 and 0 <= y1 < y2 <= 80 for _, x1, y1, x2, y2 in boxes_of(source))


@pytest.mark.parametrize(("write", "file"), [(voc, "Annotations/a.xml"), (yolo, "labels/a.txt")])
def test_an_upper_case_extension_of_the_labels(tmp_path, write, file):
    source = write(tmp_path)
    (tmp_path / file).rename((tmp_path / file).with_suffix(Path(file).suffix.upper()))
    assert boxes_of(source) == BOXES


@pytest.mark.parametrize("write", [coco, voc, yolo])
def test_boxes_are_those_of_the_upright_image(tmp_path, write):
    source, exif = write(tmp_path), Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.new("RGB", (80, 100)).save(next(tmp_path.rglob("a.jpg")), exif=exif)
    assert boxes_of(source) == BOXES


def test_ultralytics_layout_with_an_empty_label_file(tmp_path):
    yolo(tmp_path)
    for folder, name in (("images", "a.jpg"), ("labels", "a.txt")):
        (tmp_path / folder / "train").mkdir()
        (tmp_path / folder / name).rename(tmp_path / folder / "train" / name)
    picture(tmp_path / "images/train/b.jpg")
    (tmp_path / "labels/train/b.txt").touch()
    (tmp_path / "data.yaml").unlink()
    (tmp_path / "pets8.yaml").write_text("path: ../pets\ntrain: images/train\nnames:\n  0: cat\n  1: dog\n")
    (tmp_path / "train.txt").write_text("./images/train/a.jpg\n.\\images\\train\\b.jpg\n")
    for source in (tmp_path / "images/train", tmp_path / "train.txt"):
        assert (boxes_of(source), read(source).images.height) == (BOXES, 2)


def test_yolo_boxes_without_their_image_are_an_error(tmp_path):
    source = yolo(tmp_path)
    (tmp_path / "labels/README.txt").write_text("2 classes, exported on 1 2 2020")
    assert boxes_of(source) == BOXES
    (tmp_path / "labels/lost.txt").write_text("1 0.5 0.5 0.2 0.2\n")
    with pytest.raises(UserError, match=r"(?s)1 label file.*lost\.txt"):
        read(source)


@pytest.mark.parametrize(
    ("write", "file", "mib"),
    [(coco, "labels.json", 4096), (voc, "Annotations/a.xml", 16), (yolo, "labels/a.txt", 256)],
)
def test_a_file_over_its_limit_is_refused_unread(tmp_path, write, file, mib):
    source = write(tmp_path)
    os.truncate(tmp_path / file, mib * 2**20 + 1)
    with pytest.raises(UserError, match=f"over the limit of {mib} MiB"):
        read(source)


def test_boxes_are_repaired_and_counted(tmp_path):
    boxes = [BOXES[0], BOXES[0], ("cat", 5, 5, 5, 9), ("dog", 200, 0, 300, 9), ("dog", -5, 0, 120, 80)]
    source = coco(tmp_path, boxes)
    assert boxes_of(source) == BOXES
    assert read(source).repairs == {"clipped": 1, "dropped_empty": 2, "dropped_duplicate": 1}


def test_all_unreadable_images_are_listed_at_once(tmp_path):
    source = coco(tmp_path)
    noise = np.random.default_rng(0).integers(0, 255, (80, 100, 3), np.uint8)
    Image.fromarray(noise).save(cut := tmp_path / "images/cut.jpg")
    cut.write_bytes(cut.read_bytes()[:-1500])
    edit_json(
        source, lambda c: c["images"].extend({"id": n, "file_name": n} for n in ("cut.jpg", "gone.jpg"))
    )
    with pytest.raises(UserError, match=r"(?s)2 image.*cut\.jpg.*truncated.*gone\.jpg"):
        read(source)


def test_yolo_with_classes_among_the_labels_and_an_unlabelled_image(tmp_path):
    source = yolo(tmp_path)
    (tmp_path / "data.yaml").unlink()
    (tmp_path / "labels/classes.txt").write_text("cat\ndog\n")
    picture(source / "b.jpg")
    assert (boxes_of(source), read(source).images.height) == (BOXES, 2)


@pytest.mark.parametrize("write", [coco, voc, yolo])
def test_a_source_is_read_from_its_own_folder(tmp_path, monkeypatch, write):
    source = write(tmp_path)
    monkeypatch.chdir(source if source.is_dir() else source.parent)
    assert boxes_of(Path("." if source.is_dir() else source.name)) == BOXES


@pytest.mark.parametrize(
    ("source", "images", "boxes", "classes"),
    [
        ("chess/train/_annotations.coco.json", 202, 2107, 13),
        ("aquarium/valid/images", 127, 909, 7),
        ("coco-50/annotations/instances_val2017.json", 50, 382, 80),
        ("cvat/voc/Annotations", 100, 273, 20),
        ("cvat/yolo/obj_train_data", 100, 273, 20),
    ],
)
def test_real_data(real_data, source, images, boxes, classes):
    data = read(real_data / source)
    assert (data.images.height, data.boxes.height, len(data.classes)) == (images, boxes, classes)


@pytest.mark.parametrize("source", ["voc/ImageSets/Main/default.txt", "yolo/train.txt"])
def test_cvats_exports_agree_within_a_pixel(real_data, source):
    def rows(path):
        boxes = read(real_data / "cvat" / path).boxes.select("image", "class_name", *CORNERS).rows()
        return [(Path(image).name, kind, np.array(corners)) for image, kind, *corners in boxes]

    ours, reference = rows(source), rows("coco/annotations/instances_default.json")
    assert len(ours) == len(reference) == 273
    for *key, corners in reference:
        assert min(abs(other - corners).max() for *same, other in ours if same == key) <= 1
