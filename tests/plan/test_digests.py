from pathlib import Path

from iodpipe.plan.job import digest
from iodpipe.plan.workflow import Workflow


def test_digests_stay_as_released(here):
    """A new digest makes every user train again. Change these only with a stage's version or a default."""
    data = {"train": {"scenes": 10}, "val": {"scenes": 5}}
    found = {
        method: digest(
            sorted(
                Workflow(
                    {"data": data, "steps": "2+2x2", "methods": method, "detector": detector}, Path("x")
                ).jobs
            )
        )
        for detector, method in [("gfl", "psedet"), ("faster_rcnn", "fachd")]
    }
    assert found == {"psedet": "0044770edf065c49", "fachd": "49069652288c3b16"}
