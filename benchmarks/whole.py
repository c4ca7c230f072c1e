"""The chess yardstick's joint run as a whole command from cold, beside stock mmdet's train and test.

python -m benchmarks.whole [--data ../shared/data]
"""

import tempfile
from contextlib import chdir
from functools import partial
from pathlib import Path

from benchmarks import yardstick


def train_and_test(data: Path) -> float:
    """In one process, which spares mmdet a second start."""
    from benchmarks import stock
    from iodpipe.detectors import backbones
    from iodpipe.detectors.imagenet import imagenet_file

    settings = yardstick.settings(data)
    runner = stock.runner_of(yardstick.stock_config(settings, yardstick.renumbered(settings, "train")))
    backbones.load_imagenet(runner.model.backbone, imagenet_file(str(settings.train.weights)))
    runner.train()
    return 100 * runner.test()["coco/bbox_mAP"]


def compare(data: Path, rounds: int) -> None:
    sides = {
        "stock": partial(yardstick.stock_ap, "benchmarks.whole", data),
        "iodpipe": partial(yardstick.our_ap, data, "methods=[joint]", "assigner=atss"),
    }
    for name in list(sides) * rounds:
        with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
            yardstick.show(name, sides[name])


if __name__ == "__main__":
    parser = yardstick.parser(__doc__)
    parser.add_argument("--rounds", type=int, default=1)
    given = parser.parse_args()
    if given.as_stock:
        print(train_and_test(given.data))
    else:
        compare(given.data.absolute(), given.rounds)
