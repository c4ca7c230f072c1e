from pathlib import Path

from iodpipe.digests import digest
from iodpipe.plan.project import Project


def test_digests_stay_as_released(here):
    """A new digest makes every user train again. Change these only with a stage's version or a default."""
    data = {"train": {"scenes": 10}, "val": {"scenes": 5}}
    found = {
        method: digest(
            sorted(
                key
                for key, job in Project(
                    {"data": data, "steps": "2+2x2", "methods": method, "detector": detector}, Path("x")
                ).jobs.items()
                if job.stage != "interference"
            )
        )
        for detector, method in [("gfl", "psedet"), ("faster_rcnn", "fachd")]
    }
    assert found == {"psedet": "d9e0683cfe4c26c4", "fachd": "0cf173bfae9bc73c"}
