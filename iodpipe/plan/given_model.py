"""A config's settings, under the model that it starts from or the mmdet config that it names."""

from collections.abc import Iterator
from typing import Any

from iodpipe.config.recipes import SCHEDULE_KEYS, Recipe
from iodpipe.config.sources import ConfiguredDetector, Start
from iodpipe.detectors.gfl import GFLRecipe
from iodpipe.detectors.registry import DETECTORS
from iodpipe.messages.errors import UserError
from iodpipe.plan.experiment import Experiment
from iodpipe.plan.start import FirstModel, configured, first_model
from iodpipe.storage.manifest import BRANCH_RECIPE, STORE
from iodpipe.training.settings import Training

_BACKBONE_KEYS = ("backbone", "depth", "width", "train_norm", "weights")
_HEAD_KEYS = ("channels", "stacked_convs")


def parse(given: dict[str, Any], origin: str) -> tuple[Experiment, FirstModel | None]:
    """A start model decides the detector and the recipe, and `recipe` then the schedule and the branches."""
    start = None
    if given.get("start") is not None:
        start = first_model(_start(given, origin))
        if given.get("detector", start.detector) != start.detector:
            raise UserError(f"{origin}: the start model is a {start.detector}. Remove `detector`.")
        detector, kept = start.detector, {"augment"}  # A model that never saw a flip must not get any.
        own = {
            key: value
            for key, value in start.recipe.items()
            if "recipe" not in given or key not in set(SCHEDULE_KEYS) - kept or DETECTORS[detector].is_foreign
        }
    elif isinstance(given.get("detector"), dict):
        detector, own = (
            "mmdet",
            configured(ConfiguredDetector.parse(given["detector"], f"{origin}: detector").config),
        )
    else:
        return Experiment.parse(given, origin), None

    given = given | {"detector": detector}
    context: dict[str, Any] = {"start": own}
    if _needs_branch_backbone(given, start):
        context["branch"] = _branch_recipe(given, start, origin)
        apart = {*_BACKBONE_KEYS, *_HEAD_KEYS} - (set() if start else {"weights"})
        given["train"] = {key: value for key, value in (given.get("train") or {}).items() if key not in apart}
    if start and given.get("recipe") == "foundation" and not _on_timm(start):
        given["recipe"] = "small"
    return Experiment.parse(given, origin, context), start


def recorded(config: Experiment, given: dict[str, Any]) -> dict[str, Any]:
    """For the results. With two backbones, `train` stays as given, since no filled-in one fits both."""
    if not config.branch_recipe:
        return config.model_dump(mode="json")
    as_given = {"recipe", "train", "increment"}
    own = {key: value for key, value in given.items() if key in as_given}
    return (
        config.model_dump(mode="json", exclude=as_given) | own | {BRANCH_RECIPE: config.branch_recipe.dump()}
    )


def notices(config: Experiment, start: FirstModel, given: dict[str, Any]) -> Iterator[str]:
    size = start.recipe.get("image_size", config.train.image_size)
    if not config.branch_recipe and size != config.train.image_size:
        yield (
            f"The start model's `image_size` is {size}. At {config.train.image_size}, its classes may "
            "score otherwise, even under `best`."
        )
    if given.get("recipe", config.recipe) != config.recipe:
        for method in config.methods:
            if not (method.branch and config.branch_recipe):
                yield f"{method.name} keeps the start model's backbone, with the schedule of `small`."


def _start(given: dict[str, Any], origin: str) -> Start:
    start = Start.parse(given["start"], f"{origin}: start")
    own_results = (STORE.parent / str(given["name"])).resolve()
    if start.model and own_results in start.model.parent.resolve().parents:
        raise UserError(
            f"{origin}: start: {start.model} is among the results that this run would replace. "
            "Add a line to `steps` instead, or choose another `name`."
        )
    return start


def _on_timm(start: FirstModel) -> bool:
    return isinstance(start.recipe.get("backbone"), str)


def _needs_branch_backbone(given: dict[str, Any], start: FirstModel | None) -> bool:
    """All of a model's branches share one backbone, so the first branch decides."""
    if not start or start.branch_backbone or DETECTORS[start.detector].is_foreign:
        return True
    return given.get("recipe") == "foundation" and not (_on_timm(start) or start.has_branches)


def _branch_recipe(given: dict[str, Any], start: FirstModel | None, origin: str) -> Recipe:
    """GFL's, with what the user has set. Another model's `weights` wouldn't fit it."""
    name = "foundation" if given.get("recipe") == "foundation" else "small"
    stored = start.branch_backbone if start else None
    settled = {"backbone": None} | stored if stored else {}
    settled |= {"augment": start.recipe["augment"]} if start and "augment" in start.recipe else {}
    for own in (given.get("train") or {}, given.get("increment") or {}):
        if isinstance(own, dict):
            foreign_weights = {"weights"} if own.get("weights") and not start else set()
            own = {key: own[key] for key in own.keys() & GFLRecipe.model_fields.keys() - foreign_weights}
        recipe = Training.parse({"recipe": name, "train": own}, origin, {"start": settled}).train
        settled = {"backbone": None} | recipe.dump()
    if stored and (changed := [key for key in _BACKBONE_KEYS if recipe.dump().get(key) != stored.get(key)]):
        raise UserError(
            f"{origin}: train: the start model's branches have decided `{changed[0]}`. Remove it."
        )
    return recipe
