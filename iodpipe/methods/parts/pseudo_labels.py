"""PseDet's labels: the old models' boxes under several views, thresholded and calibrated."""

from typing import TYPE_CHECKING, Any, Self

from iodpipe.methods.part import Part
from iodpipe.methods.pseudo_labels.settings import Calibration, Quality, Selector

if TYPE_CHECKING:
    from iodpipe.methods.method import Method
    from iodpipe.plan.curriculum import Images, Step
    from iodpipe.plan.job import Input
    from iodpipe.plan.step import StepPlan


class PseudoLabels(Part):
    phase = "pseudo_labels"

    temporal: bool
    selector: Selector
    calibration: Quality

    @classmethod
    def of(cls, method: "Method") -> Self | None:
        return (
            cls(**{key: getattr(method, key) for key in cls.model_fields}) if method.pseudo_labels else None
        )

    @property
    def needs_two_stages(self) -> bool:
        return self.selector.mixture

    def plan(self, step: "StepPlan") -> None:
        curriculum, index = step.curriculum, step.index
        more = [*step.more_images, *filter(None, [curriculum.unlabelled.get(index)])]
        teachers = step.teachers if self.temporal else step.teachers[-1:]
        for learned, model in teachers:
            # Steps of one data set share images, which the teacher has labelled for an earlier step.
            first = index if step.config.batches else learned + 1
            seen = [*(curriculum.steps[at] for at in range(first, index + 1)), *more]
            sets = list(
                {(one.images.table.key, one.images.table.origins): one.images for one in seen}.values()
            )
            step.candidates += [label(step, learned, model, one, sets[:at]) for at, one in enumerate(sets)]
        own = step.data
        step.data = curriculum.merged(step.title, [*more, own]) if more else own
        step.files |= self._tables(step, step.candidates, step.data, "", step.only_sure)
        step.training.pop("negatives")  # The papers leave out an image that has no label.
        if step.config.score_labels:
            step.scores.append(self._score(step, teachers, own))

    def _score(self, step: "StepPlan", teachers: list[tuple[int, "Input"]], own: "Step") -> "Input":
        """PseDet's Table A2: the labels that the validation images would get."""
        val = step.curriculum.of_step(step.index)["val"]
        dumps = [label(step, *teacher, val.images, [], "val, ") for teacher in teachers]
        data = own._replace(images=val.images, labelled=None)
        if self.selector.max_overlap is not None and step.has_new:
            data = data._replace(labels=step.curriculum.val_boxes(step.index))
        candidates = self._tables(step, dumps, data, "val", None)["candidates.parquet"]
        return step.add("score-labels", "val", candidates=candidates, truth=val.folder)

    def _tables(
        self, step: "StepPlan", dumps: list["Input"], data: "Step", note: str, only_sure: int | None
    ) -> dict[str, "Input"]:
        pooled = step.add("pool", note, dumps=dumps, images=data.images.table)
        thresholds = step.add("fit-thresholds", note, candidates=pooled, **self._selection(step))
        curve = self.calibration
        union = step.add(
            "union",
            note,
            annotations=data.labels,
            candidates=pooled,
            thresholds=thresholds,
            **curve.dump() if isinstance(curve, Calibration) else {"soft" if curve else "hard": True},
            max_overlap=self.selector.max_overlap,
            labelled=data.labelled,
            frozen=bool(step.method.branch),
            only_sure=only_sure,
        )
        return {
            "candidates.parquet": union / "candidates.parquet",
            "thresholds.parquet": thresholds,
            "labels.parquet": union / "labels.parquet",
        }

    def _selection(self, step: "StepPlan") -> dict[str, Any]:
        """Only the settings that the chosen selector reads."""
        selector = self.selector
        if selector.file:
            return {"file": step.jobs.file(selector.file)}
        if selector.queue:
            return {"queue": selector.queue, "seed": step.seed}
        return selector.dump(
            "mixture" if selector.mixture else "noise" if selector.fixed is None else "fixed"
        )


def label(
    step: "StepPlan",
    learned: int,
    model: "Input",
    images: "Images",
    done: list["Images"],
    note: str = "",
    step_column: int | None = None,
) -> "Input":
    """The boxes of step `learned`'s model, on those of the images that aren't `done`."""
    skip, views = [seen.table.naming(None) for seen in done], step.method.views.dump()
    # Another library's model may take longer over a view than the branch's training.
    costly = step.method.branch and step.config.branch_recipe
    views["mirror"] &= step.config.increment.augment.flip and not costly  # Mirrored, left is right.
    note += f"by model {learned}"
    return step.add_shards("label", images, note, model=model, skip=skip, views=views, step=step_column)
