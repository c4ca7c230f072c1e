"""The stage of ERD and LwF, which need GFL."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from iodpipe.stages import models
from iodpipe.stages.record import stage

if TYPE_CHECKING:
    from iodpipe.config.execution import Execution


@stage("model", **models.TRAINING)
def train_responses(
    labels: models.Labels,
    *,
    previous: Annotated[Path, "The GFL model to start from, which is also the teacher."],
    out: Path,
    everywhere: Annotated[bool, "LwF: distil the class logits at every point, and no box."] = False,
    weight: Annotated[float, "A factor on the distillation's terms."] = 1.0,
    negatives: models.Negatives = None,
    detector: Annotated[str, "gfl, or a variant of it."] = "gfl",
    recipe: models.Recipe = "small",
    overrides: models.RecipeOverrides = {},
    assigner: models.Assigner = None,
    seed: models.Seed = 0,
    execution: "Execution | None" = None,
) -> None:
    """Train a student by ERD or LwF: new classes from the labels, and old ones from the previous model."""
    from iodpipe.methods.parts.responses import Responses

    settings = models.training_settings(detector, recipe, overrides, assigner)
    own = Responses.parse({"elastic": not everywhere, "weight": weight}, "train-responses")

    from iodpipe.methods.distillation.response_student import ResponseTeaching, of_new_classes
    from iodpipe.training.train import Start, train

    start, teaching = Start(previous, select=of_new_classes), ResponseTeaching(own.elastic, own.weight)
    train(labels, out, settings, seed, start, teaching, execution, negatives or [])
