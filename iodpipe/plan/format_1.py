"""Finding the steps that an experiment finished under format 1, whose `best` had other stages.

A finished step is never trained again. These jobs never run: they only give the digests of what is stored.
"""

import json
from dataclasses import dataclass
from pathlib import Path

from iodpipe.config.methods import Method
from iodpipe.errors import UserError
from iodpipe.plan.job import Input, Jobs
from iodpipe.plan.manifest import PLANNED, PUBLISHED, Manifest

_REGIONS = {"layer": "roi", "regions": 300}
_RETRAINING = {"iterations": 100, "lr": 3e-4, "new_weight": 1.0, "background_weight": 2.0}


def models_in_use(folder: Path) -> set[str]:
    """By the experiment's last runs. Another experiment gets today's methods, even on the same store."""
    paths = set()
    for name in (PLANNED, PUBLISHED):
        try:
            variants = Manifest.read(folder / name).variants
        except UserError:
            continue
        paths |= {run.files["model"] for variant in variants for run in variant.runs}
    return paths


@dataclass(frozen=True)
class Format1:
    jobs: Jobs
    in_use: set[str]
    two_stage: bool

    def kept(self, *models: Input) -> Input | None:
        return next((model for model in models if model.path in self.in_use and model.stored), None)

    def student_of(self, best: Method) -> Method:
        """The settings of the one model that `best` trained."""
        if self.two_stage:
            return Method.model_validate({"name": "fachd", "replay": None, "old_images": best.old_images})
        return best.model_copy(update={"temporal": True, "branch": None})

    def base(self, title: str, model: Input, labels: Input) -> Input | None:
        return self.kept(self._remembering(title, model, labels, None, learns=True))

    def finished(
        self, title: str, student: Input, labels: Input, previous: Input, remembering: Input, *, learns: bool
    ) -> Input | None:
        """`remembering` is the `previous` model with the features that it stored."""
        blend = self.jobs.add("blend", title, previous, student, labels, "--share=0.3")
        return self.kept(self._remembering(title, blend, labels, remembering, learns=learns), blend, student)

    def _remembering(
        self, title: str, model: Input, labels: Input, previous: Input | None, *, learns: bool
    ) -> Input:
        add = self.jobs.add
        if not self.two_stage:
            return add("refit", title, model, labels, *(("--previous", previous) if previous else ()))
        sources: list[str | Input] = []
        if learns:
            sources += ["--new", add("prototypes", title, model, labels, *_set(local=9, similarity=0.6))]
        if previous:
            sources += ["--old", add("drift", title, previous, model, labels, *_set(sigma=0.5))]
        return add("replay", title, model, *sources, *_set(**_RETRAINING if previous and learns else {}))


def _set(**settings: float) -> tuple[str, str]:
    return "--set", json.dumps(_REGIONS | settings, sort_keys=True)
