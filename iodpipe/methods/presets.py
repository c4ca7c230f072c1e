"""The methods that have a name, and how a config's overrides and sweeps apply to them."""

from itertools import product
from typing import Any

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.messages.errors import suggestion

_HARD_LABELS = {"temporal": False, "calibration": None}
_KEEP_ALL = {"selector": {"fixed": 0}}
_MIXTURE = {
    **_HARD_LABELS,
    "views": dict(USUAL_OUTPUT),
    "selector": {"mixture": True, "max_overlap": 0.7},
}

PRESETS: dict[str, dict[str, Any]] = {
    "finetune": {"pseudo_labels": False},
    "separate": {"separate": True, "pseudo_labels": False},
    "joint": {"joint": True, "pseudo_labels": False},
    "best": {
        "views": {"scales": (1.0,), "nms_iou": 0.5, "max_boxes": 100, "average": True},
        "selector": {"fixed": 0.35, "max_overlap": 0.5},
        "calibration": "score",
        "temporal": False,  # A frozen model labels its classes as well as when it learned them.
        "branch": {},
    },
    # The baselines by distillation.
    "lwf": {"pseudo_labels": False, "responses": {"elastic": False}},
    "erd": {"pseudo_labels": False, "responses": {}},
    # The ladder of PseDet's Table 3.
    "pseudo": {**_HARD_LABELS, **_KEEP_ALL, "views": USUAL_OUTPUT.model_dump()},
    "pseudo+spatial": {**_HARD_LABELS, **_KEEP_ALL},
    "pseudo+spatial+selector": _HARD_LABELS,
    "psedet": {},
    # FaCHD's baseline, and the ladder of its Table 6.
    "mixture": _MIXTURE,
    "mixture+distillation": {**_MIXTURE, "distillation": {}},
    "mixture+distillation+replay": {**_MIXTURE, "distillation": {}, "replay": {"compensate": False}},
    "fachd": {**_MIXTURE, "distillation": {}, "replay": {}},
    "psedet+fachd": {"distillation": {}, "replay": {}},
}


def over_preset(given: Any) -> Any:
    """A preset's name, or its overrides, as all the settings that they make."""
    if isinstance(given, str):
        given = {"name": given}
    if not isinstance(given, dict):
        return given
    name = given.get("preset", given.get("name"))
    if not isinstance(name, str) or name not in PRESETS:
        raise ValueError(
            f"{name!r} is not a preset. {suggestion(str(name), PRESETS)} "
            "A method of your own is written {name: mine, preset: psedet, ...}."
        )
    preset = PRESETS[name]
    merged = {"preset": name, **preset, **given}
    for group, own in given.items():
        if isinstance(own, dict) and group != "selector":
            merged[group] = preset[group] | own if isinstance(preset.get(group), dict) else own
    if isinstance(own := given.get("selector"), dict):
        kept = preset.get("selector", {})
        if own.keys() != {"max_overlap"}:  # Another kind of threshold keeps only the preset's veto.
            kept = {"max_overlap": kept.get("max_overlap")}
        merged["selector"] = kept | own
    return merged


def swept(given: Any) -> list[Any]:
    """`{preset: psedet, sweep: {calibration.alpha: [5, 20]}}` is psedet-alpha-5 and psedet-alpha-20."""
    if not isinstance(given, dict) or "sweep" not in given:
        return [given]
    base = dict(given)
    sweep = base.pop("sweep")
    if not isinstance(sweep, dict) or not all(
        isinstance(values, list) and values for values in sweep.values()
    ):
        raise ValueError(f"`sweep` is {sweep!r}. It must list values, as in {{calibration.alpha: [5, 20]}}.")
    base.setdefault("preset", base.get("name"))
    methods = []
    for values in product(*sweep.values()):
        method = base | {"name": base.get("name", base["preset"])}
        for path, value in zip(sweep, values, strict=True):
            group, _, key = str(path).rpartition(".")
            method |= {group: (method.get(group) or {}) | {key: value}} if group else {key: value}
            words = value if isinstance(value, list) else [value]
            method["name"] = f"{method['name']}-{key}-{'+'.join(map(str, words))}".lower()
        methods.append(method)
    return methods
