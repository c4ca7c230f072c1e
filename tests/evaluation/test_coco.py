import json

import numpy as np
import pandas as pd
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from iodpipe.evaluation.coco import METRICS
from iodpipe.evaluation.metrics import by_scope
from iodpipe.evaluation.score import score_files
from iodpipe.messages.errors import UserError
from tests.samples import make_scenes, read


def pycocotools(truth, detections, names=None):
    reference = COCO(truth)
    scorer = COCOeval(reference, reference.loadRes(str(detections)), "bbox")
    if names:
        scorer.params.catIds = reference.getCatIds(catNms=names)
    scorer.evaluate(), scorer.accumulate(), scorer.summarize()
    return {name: 100 * value for name, value in zip(METRICS, scorer.stats, strict=False) if value >= 0}


def means(scores):
    return {name: scores.filter(metric=name)["value"].mean() for name in METRICS if name in scores["metric"]}


def test_cvat_equals_pycocotools(real_data):
    files = real_data / "cvat/coco/annotations/instances_default.json", real_data / "cvat/detections.json"
    ours = means(score_files(files[:1], files[1]))
    assert ours == pytest.approx(pycocotools(*files), abs=1e-6)
    assert ours["AP"] == pytest.approx(34.6958, abs=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_every_scope_of_coco_with_crowds_equals_pycocotools(real_data, tmp_path, seed):
    truth = real_data / "coco-50/annotations/instances_val2017.json"
    content, rng = json.loads(truth.read_text()), np.random.default_rng(seed)
    assert any(box["iscrowd"] for box in content["annotations"])
    results = []
    for box in content["annotations"]:
        x, y, width, height = box["bbox"]
        for _ in range(
            120 if box["iscrowd"] else 3
        ):  # Over the limit of 100 in an image, and with tied scores.
            dx, dy, dw, dh = rng.normal(0, 0.1, 4)
            shrink = 0.3 if box["iscrowd"] else 1
            bbox = [x + dx * width, y + dy * height, width * (1 + dw) * shrink, height * (1 + dh) * shrink]
            ids = {key: box[key] for key in ("image_id", "category_id")}
            results.append({**ids, "bbox": bbox, "score": round(rng.random(), 2)})
    (file := tmp_path / "results.json").write_text(json.dumps(results))

    names = [kind["name"] for kind in content["categories"]]
    scoped = by_scope(score_files([truth], file), [names[:40], names[40:]])
    for scope, members in {"all": names, "old": names[:40], "new": names[40:], "person": ["person"]}.items():
        assert means(scoped.filter(scope=scope)) == pytest.approx(pycocotools(truth, file, members), abs=1e-6)


def test_a_true_box_that_crosses_the_border_counts_as_stated(tmp_path):
    box = {"id": 1, "image_id": 1, "category_id": 1, "bbox": [40, 5, 40, 20]}
    image = {"id": 1, "file_name": "absent.jpg", "width": 64, "height": 48}
    content = {"images": [image], "categories": [{"id": 1, "name": "cat"}], "annotations": [box]}
    (truth := tmp_path / "truth.json").write_text(json.dumps(content))
    (found := tmp_path / "found.json").write_text(json.dumps([box | {"score": 0.5}]))
    assert means(score_files([truth], found))["AP"] == pytest.approx(100)


@pytest.fixture
def perfect(tmp_path):
    source = make_scenes(tmp_path / "scenes", 6)

    def score(change):
        change(read(source).boxes.to_pandas()).to_parquet(file := tmp_path / "found.parquet")
        return score_files([source], file)

    return score


def test_the_truth_scores_100_and_nothing_scores_0(perfect):
    assert perfect(lambda rows: rows)["value"].to_numpy() == pytest.approx(100)
    assert set(perfect(lambda rows: rows[:0])["value"]) == {0}


@pytest.mark.parametrize(
    "spell", [lambda path: path.replace("/scenes/", "/scenes/../scenes/"), lambda path: path[-10:]]
)
def test_images_match_under_another_spelling(perfect, spell):
    assert perfect(lambda rows: rows.assign(image=rows.image.map(spell)))[
        "value"
    ].to_numpy() == pytest.approx(100)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.assign(image="other.jpg"), "other.jpg is not in the data set"),
        (lambda rows: rows.assign(class_name="0"), "Use the same names"),
        (lambda rows: pd.concat([rows, rows.assign(image="batch2/000000.jpg")]), "both match one image"),
        (lambda rows: rows.assign(x2=rows.x2 - rows.x1, y2=rows.y2 - rows.y1), "not a width"),
    ],
)
def test_detections_of_something_else_are_refused(perfect, change, message):
    with pytest.raises(UserError, match=message):
        perfect(change)
