"""Against a server on loopback."""

import hashlib
import io
import json
import os
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from PIL import Image

from iodpipe.config import public
from iodpipe.config.public import PUBLIC
from iodpipe.messages.errors import UserError
from iodpipe.plan.project import Project
from tests.programs import iodpipe, snakemake
from tests.samples import read
from tests.stages import call

Image.new("RGB", (8, 8)).save(_jpeg := io.BytesIO(), "JPEG")
JPEG = _jpeg.getvalue()
COCO_VAL = {"dataset": "coco2017", "split": "val"}


@pytest.fixture
def server():
    """Its address, and the files that it serves. They end early, at the byte `cut at`."""
    files = {}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            if (content := files.get(self.path[1:])) is None:
                return self.send_error(404)
            self.send_response(200)
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return self.wfile.write(content[: files.get("cut at")])

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as http:
        threading.Thread(target=http.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{http.server_port}", files
        http.shutdown()


def zipped(files):
    with zipfile.ZipFile(content := io.BytesIO(), "w") as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def coco(images=5000):
    content = {
        "images": [{"id": at, "file_name": f"{at}.jpg"} for at in range(5000)],
        "categories": [{"id": at, "name": name} for at, name in enumerate(PUBLIC["coco2017"].classes)],
        "annotations": [{"image_id": at, "category_id": at % 80, "bbox": [1, 1, 4, 4]} for at in range(160)],
    }
    return {
        "annotations_trainval2017.zip": zipped({"annotations/instances_val2017.json": json.dumps(content)}),
        "val2017.zip": zipped({f"val2017/{at}.jpg": JPEG for at in range(images)}),
    }


def test_the_workflow_downloads_what_is_missing_once(here, server):
    address, files = server
    files.update(coco())
    config = {"data": {"train": COCO_VAL, "val": COCO_VAL}, "steps": "40+40", "mirror": address}
    assert "1/1 MiB" in snakemake(here, config, "--until", "split")
    (folder,) = Path("results/_store/download").glob("*/data")
    assert sorted(path.name for path in folder.iterdir()) == ["annotations", "val2017"]
    files.clear()
    assert "Job " not in snakemake(here, config | {"mirror": f"{address}/other"}, "--until", "split").replace(
        "Job stats", ""
    )


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda files: files.pop("val2017.zip"), "val2017.zip can't be downloaded: HTTP Error 404"),
        (lambda files: files.update({"cut at": 400_000}), "damaged or cut off"),
        (
            lambda files: files.update({"val2017.zip": files["val2017.zip"].replace(b"JFIF", b"JFIG", 1)}),
            "Bad CRC",
        ),
        (lambda files: files.update(coco(4999)), "should hold 5000 images of 80 known classes, but .* 4999"),
    ],
)
def test_a_bad_download_leaves_nothing(here, server, spoil, message):
    address, files = server
    files.update(coco())
    spoil(files)
    with pytest.raises(UserError, match=message):
        call("download", "coco2017", "val", "--out=copy", f"--mirror={address}")
    assert list(here.iterdir()) == []


def test_vocs_archive_must_have_its_checksum(here, server, monkeypatch):
    address, files = server
    objects = "".join(
        f"<object><name>{name}</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>5</xmax><ymax>5</ymax></bndbox></object>"
        for name in PUBLIC["voc2007"].classes
    )
    members = {
        "JPEGImages/a.jpg": JPEG,
        "Annotations/a.xml": f"<annotation>{objects}</annotation>".encode(),
        "ImageSets/Main/test.txt": b"a",
    }
    with tarfile.open(fileobj=(content := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(f"VOCdevkit/VOC2007/{name}")).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    files["VOCtest_06-Nov-2007.tar"] = content.getvalue()
    command = ["download", "voc2007", "test", "--out=copy", f"--mirror={address}"]
    with pytest.raises(UserError, match="not b6e924de"):
        call(*command)

    split = PUBLIC["voc2007"].splits["test"]
    ours = public.Archive(split.archives[0].url, hashlib.md5(content.getvalue()).hexdigest())
    monkeypatch.setitem(PUBLIC["voc2007"].splits, "test", split._replace(archives=[ours], images=1))
    call(*command)
    assert read(here / "copy" / split.source).boxes.height == 20


def test_the_checksums_are_those_that_torchvision_lists():
    from torchvision.datasets.voc import DATASET_YEAR_DICT

    listed = [(DATASET_YEAR_DICT[key]["url"], DATASET_YEAR_DICT[key]["md5"]) for key in ("2007", "2007-test")]
    assert [split.archives[0] for split in PUBLIC["voc2007"].splits.values()] == listed


def test_a_users_copy_is_used_and_has_the_classes_that_we_plan_with(here, real_data):
    (here / "coco").symlink_to(real_data / "coco-50")
    project = Project(
        {"data": {"train": COCO_VAL, "val": COCO_VAL}, "steps": "80", "classes": "dataset"}, Path("x")
    )
    assert "download" not in {job.stage for job in project.jobs.values()}
    assert project.manifest.variants[0].groups == [PUBLIC["coco2017"].classes]
    assert read(real_data / "cvat/voc/Annotations").classes == PUBLIC["voc2007"].classes


def test_a_proxy_that_refuses_gets_a_message(here):
    class Refusing(BaseHTTPRequestHandler):
        def do_CONNECT(self):
            self.send_error(407)

    with ThreadingHTTPServer(("127.0.0.1", 0), Refusing) as proxy:
        threading.Thread(target=proxy.serve_forever, daemon=True).start()
        address = f"http://127.0.0.1:{proxy.server_port}"
        own = {key: value for key, value in os.environ.items() if "proxy" not in key.lower()}
        own |= {"HTTPS_PROXY": address, "HF_ENDPOINT": "https://hub.example", "HF_HOME": str(here)}
        own["HF_HUB_ETAG_TIMEOUT"] = "1500000000"  # More than `select` can wait for.
        done = iodpipe("fetch-weights", "timm/resnet18.tv_in1k", "--out=a.safetensors", fails=True, env=own)
        proxy.shutdown()
    assert "can't be fetched" in done.stderr
