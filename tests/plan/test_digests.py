import ast
import re
from dataclasses import replace
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.project import Project
from iodpipe.stages import STAGES, record
from iodpipe.storage.digests import digest
from tests.programs import ROOT

CONSTANTS = Path(__file__).with_name("constants.txt")
NEWER = ("interference", "assess", "latency")
COMPUTING = ("config", "data", "detectors", "training", "inference", "evaluation", "methods")


@pytest.mark.parametrize(
    ("detector", "method", "expected"),
    [("gfl", "psedet", "d9e0683cfe4c26c4"), ("faster_rcnn", "fachd", "0cf173bfae9bc73c")],
)
def test_digests_stay_as_released(here, detector, method, expected):
    """A new digest makes every user train again. Change these only with a stage's version or a default."""
    data = {"train": {"scenes": 10}, "val": {"scenes": 5}}
    config = {"data": data, "steps": "2+2x2", "methods": method, "detector": detector}
    jobs = Project(config, Path("x")).jobs
    assert digest(sorted(key for key, job in jobs.items() if job.stage not in NEWER)) == expected


def union(**options):
    tables = {name: Input((name,), name) for name in ("annotations", "candidates", "thresholds")}
    return Jobs().add("union", "", **tables, **options).makers[0]


def test_a_flags_spelling_changes_the_command_and_not_the_digest(monkeypatch):
    before = union(max_overlap=0.5, only_sure=1)
    words = before.command
    monkeypatch.setattr(record, "_SHORT_FLAGS", {"max_overlap": "iou", "only_sure": "sure"})
    after = union(only_sure=1, max_overlap=0.5)
    assert set(after.command) - set(words) == {"--iou=0.5", "--sure=1"}
    assert after.digest == before.digest


def test_a_new_parameter_counts_only_away_from_its_default(monkeypatch):
    def with_one_more(annotations, candidates, thresholds, *, out, margin=2): ...

    before = union().digest
    monkeypatch.setitem(STAGES, "union", replace(STAGES["union"], run=with_one_more))
    assert union().digest == union(margin=2).digest == before != union(margin=0).digest


OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        **dict.fromkeys(["alpha", "delta", "max_overlap"], st.sampled_from([0.0, 0.5])),
        **dict.fromkeys(["hard", "soft", "frozen"], st.just(True)),
        "only_sure": st.integers(0, 1),
    },
)


@given(OPTIONS, OPTIONS)
def test_two_calls_have_one_digest_only_if_they_are_the_same(first, second):
    assert (union(**first).digest == union(**second).digest) == (first == second)


def constants():
    for package in COMPUTING:
        for file in sorted((ROOT / "iodpipe" / package).rglob("*.py")):
            for node in ast.parse(file.read_text()).body:
                text = ast.unparse(node)
                if re.match(r"_?[A-Z][A-Z_0-9, ]+(:.*?)? = .*\b\d", text) and len(text) < 200:
                    yield f"{file.relative_to(ROOT / 'iodpipe')}: {text}"
    yield from (
        f"version of {name}: {stage.version}" for name, stage in sorted(STAGES.items()) if stage.version > 1
    )


def test_no_constant_changes_unnoticed():
    """No digest holds a constant. If one that shapes a result changes, raise its stages' versions too."""
    assert list(constants()) == CONSTANTS.read_text().splitlines()
