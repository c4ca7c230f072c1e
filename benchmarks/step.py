"""The chess yardstick's step by `best`, beside a step of PseDet that is built from stock parts.

python -m benchmarks.step [--data ../shared/data] [--store results/_store]

Both start from one base model, whose training isn't timed. Stock has mmdet's Runner and `DetTTAModel`, and
one KMeans for each class. Its pseudo-labels are hard, since mmdet's loss has no place for a quality.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path
from typing import Any

import mmengine
import numpy as np

from benchmarks import yardstick
from iodpipe.plan.experiment import Experiment

BASE = yardstick.RESULTS / "finetune/seed0/step0/model"


def stock_step(data: Path) -> float:
    """In one process, which spares mmdet two more starts."""
    from benchmarks import stock
    from benchmarks.case import weights_of

    settings, weights = yardstick.settings(data), weights_of(BASE)
    train, old = yardstick.renumbered(settings, "train"), settings.split_steps[0]
    teacher = stock.six_view_runner(stock.config_of(settings, old, train, train, Path()))
    teacher.model.module.load_state_dict(weights)
    teacher.test()
    _replace_old_boxes(train, settings, mmengine.load(Path(teacher.work_dir, "found.pkl")))

    student = stock.runner_of(yardstick.stock_config(settings, train))
    for key, fresh in student.model.state_dict().items():  # The new classes keep their fresh rows.
        (fresh[: len(weights[key])] if fresh.ndim else fresh).copy_(weights[key])
    student.train()
    return 100 * student.test()["coco/bbox_mAP"]


def _replace_old_boxes(file: Path, settings: Experiment, found: list[dict[str, Any]]) -> None:
    """By the old model's boxes that fall in their class's higher cluster of scores."""
    from sklearn.cluster import KMeans

    content, (old, new) = json.loads(file.read_text()), settings.split_steps
    ids = {entry["name"]: entry["id"] for entry in content["categories"]}
    boxes = [box for box in content["annotations"] if box["category_id"] in map(ids.get, new)]
    images = np.repeat(
        [one["img_id"] for one in found], [len(one["pred_instances"]["scores"]) for one in found]
    )
    corners, scores, classes = (
        np.concatenate([one["pred_instances"][key] for one in found])
        for key in ("bboxes", "scores", "labels")
    )
    for index, name in enumerate(old):
        own = np.flatnonzero(classes == index)
        fit = KMeans(2, random_state=0).fit(scores[own, None])
        for at in own[fit.labels_ == fit.cluster_centers_.argmax()]:
            x1, y1, x2, y2 = corners[at].tolist()
            place = {"bbox": [x1, y1, x2 - x1, y2 - y1], "area": (x2 - x1) * (y2 - y1)}
            boxes.append({"image_id": int(images[at]), "category_id": ids[name], **place})
    file.write_text(
        json.dumps(content | {"annotations": [box | {"id": at} for at, box in enumerate(boxes, 1)]})
    )


def compare(data: Path, store: Path | None) -> None:
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        if store:
            shutil.copytree(store / "train", "results/_store/train")
        yardstick.run(data, "methods=[finetune]", target=BASE)
        yardstick.show("stock", partial(yardstick.stock_ap, "benchmarks.step", data))
        yardstick.show("iodpipe", partial(yardstick.our_ap, data, "methods=[best]"))


if __name__ == "__main__":
    parser = yardstick.parser(__doc__)
    parser.add_argument("--store", type=Path, help="one that has the base model already")
    given = parser.parse_args()
    if given.as_stock:
        print(stock_step(given.data))
    else:
        compare(given.data.absolute(), given.store and given.store.absolute())
