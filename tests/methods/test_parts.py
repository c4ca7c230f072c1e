from pathlib import Path

import pytest

from iodpipe.messages.errors import UserError
from iodpipe.methods.method import Method
from iodpipe.methods.part import PARTS, Part
from iodpipe.plan.project import Project


@pytest.mark.parametrize(
    ("method", "parts"),
    [
        ("finetune", "student"),
        ("separate", "separate"),
        ("best", "pseudo_labels branch"),
        ({"name": "fachd", "old_images": 5}, "old_images pseudo_labels distillation student replay"),
    ],
)
def test_a_methods_parts_in_order(method, parts):
    assert [part.key() for part in Method.model_validate(method).parts] == parts.split()


@pytest.fixture
def plan_with(here, monkeypatch):
    """psedet's jobs, with one more part whose name sorts first."""

    def plan(act, when="labels"):
        monkeypatch.setitem(PARTS, "aaa", None)  # To be removed again.

        class Own(Part):
            phase = when
            key = classmethod(lambda _: "aaa")
            of = classmethod(lambda cls, _: cls())

            def plan(self, step):
                act(step)

        return Project(
            {"data": {"train": {"scenes": 9}}, "steps": "2+2", "methods": "psedet"}, Path("x")
        ).jobs

    return plan


def test_a_part_for_labels_gets_the_pseudo_labels_and_feeds_the_student(plan_with):
    def act(step):
        step.labels = step.add("fit_thresholds", "mine", candidates=step.labels)

    *_, student = (job for job in plan_with(act).values() if job.stage == "train")
    (own,) = student.needs_for("labels")
    assert (own.title, [need.stage for need in own.needs]) == ("psedet seed 0 step 1, mine", ["union"])


@pytest.mark.parametrize(
    ("act", "when", "message"),
    [
        (None, "label", "needs a `phase`, one of: images"),
        (lambda step: step.add("gatter"), "labels", "Did you mean 'gather'"),
        (lambda step: step.add("gather", part=step.labels), "labels", "Did you mean 'parts'"),
        (lambda step: step.add("gather"), "labels", "needs the argument 'parts'"),
    ],
)
def test_a_mistake_in_a_part_is_named_at_planning(plan_with, act, when, message):
    with pytest.raises(UserError, match=message):
        plan_with(act, when)
