import pytest

from iodpipe.config.views import USUAL_OUTPUT
from iodpipe.messages.errors import UserError
from iodpipe.methods.method import Method
from iodpipe.methods.presets import PRESETS
from iodpipe.plan.experiment import Experiment

LEAST = {"name": "x", "data": {"train": "a.json", "val": "b.json"}, "steps": "2+2"}


def parse(**settings):
    return Experiment.parse(LEAST | settings, "my.yaml")


def test_only_data_and_steps_are_required():
    config = parse()
    assert (config.images, config.seeds, config.train.depth) == ("with_new_classes", [0], 18)
    assert [method.name for method in config.methods] == ["best"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"seed": 1}, "my.yaml: unknown key 'seed'. Did you mean 'seeds'?"),
        ({"train": {"epoch": 1}}, "train: unknown key 'epoch'. Did you mean 'epochs'?"),
        ({"train": {"epochs": 0}}, "train.epochs: Input should be greater than 0, not 0"),
        ({"train": {"epochs": True}}, "train: `epochs` is not a switch"),
        ({"train": {"lr": float("nan")}}, "train.lr"),
        ({"train": {"width": 16}}, "weights: null"),
        ({"train": {"epochs": 4, "drop_after": [9]}}, "drop_after"),
        ({"train": 3}, "must be a mapping"),
        ({"data": {"val": "a.json"}}, "`data.train` is required"),
        ({"data": None}, "`data` is required"),
        ({"data": {"train": {"dataset": "coco", "split": "train"}}}, "Did you mean 'coco2017'?"),
        ({"data": {"train": {"dataset": "voc2007", "split": "train"}}}, "Did you mean 'trainval'?"),
        ({"steps": [{"train": "a"}]}, "`data` has no effect"),
        ({"data": None, "steps": [{"train": "a", "valid": "b"}]}, "steps.0: unknown key 'valid'"),
        ({"data": None, "steps": [{"train": "a"}], "images": "disjoint"}, "each step has its own"),
        ({"start": "model"}, "`start` needs steps with their own data"),
        ({"start": {"config": "a.py"}}, "give a model folder, "),
        ({"data": None, "steps": [{"train": "a"}], "start": "m", "methods": "joint"}, "can't follow `start`"),
        ({"methods": [{"preset": "psedet", "sweep": {"temporal": True}}]}, "must list values"),
        ({"methods": [{"name": "finetune", "old_images": 5}]}, "no pseudo-labels"),
        ({"mirror": "example.org"}, "must start with http"),
        ({"detector": "deformable_detr", "train": {"channels": 128}}, "need `channels: 256`"),
        ({"data": {"train": "a", "valid": "b"}}, "Did you mean 'val'?"),
        ({"data": {"train": ["a", "b"], "val": "b"}}, "must be one path"),
        ({"methods": ["psdet"]}, "Did you mean 'psedet'?"),
        ({"methods": ["joint", "joint"]}, "has a repeat"),
        (
            {"methods": [{"name": "a", "preset": "psedet", "calibration": {"alpa": 1}}]},
            "Did you mean 'alpha'?",
        ),
        ({"methods": [{"name": "a", "preset": "psedet", "assigner": "atss"}]}, "unknown key 'assigner'"),
        (
            {"methods": [{"name": "a", "preset": "psedet", "selector": {"queue": 9, "fixed": 0.3}}]},
            "only one of",
        ),
        ({"methods": [{"name": "a", "preset": "finetune", "selector": {"fixed": 0.3}}]}, "no pseudo-labels"),
        ({"name": "../elsewhere"}, "names a folder"),
        ({"name": "_store"}, "names a folder"),
        ({"steps": "10-10"}, "must be like 10+10"),
        ({"steps": "0+2"}, "must be like 10+10"),
        ({"steps": [["a"], ["a"]]}, "learned once"),
        ({"steps": [["a"], [False]]}, "Put it in quotes"),
        ({"steps": [["a"], ["b"]], "classes": ["b", "a"]}, "`classes` has no effect"),
        ({"classes": "alpha"}, "must be alphabetical"),
        ({"images": "some"}, "'with_new_classes', 'all' or 'disjoint'"),
        ({"detector": "yolo"}, "Choose from: deformable_detr, faster_rcnn, gfl"),
        (
            {"methods": ["fachd"]},
            "Set `detector: faster_rcnn`, or choose one that gfl runs: finetune",
        ),
        ({"methods": [{"name": "a", "preset": "psedet", "replay": {}}]}, "a needs a two-stage detector"),
        ({"detector": "faster_rcnn", "assigner": "atss"}, "no assigner 'atss'"),
        ({"detector": "faster_rcnn", "train": {"stacked_convs": 2}}, "unknown key 'stacked_convs'"),
        ({"increment": {"channels": 64}}, "`channels` can't change between steps"),
    ],
)
def test_faults_are_named(settings, message):
    with pytest.raises(UserError) as error:
        parse(**settings)
    assert message in str(error.value)


def test_a_method_overrides_its_preset():
    mine = {"name": "mine", "preset": "pseudo", "views": {"mirror": True}, "selector": {"queue": 100}}
    (method,) = parse(methods=[mine]).methods
    assert method.views == USUAL_OUTPUT.model_copy(update={"mirror": True})
    assert (method.selector.queue, method.selector.fixed, method.calibration) == (100, None, None)


def test_the_ladder_adds_one_part_at_a_time():
    methods = {method.name: method for method in parse(methods=list(PRESETS), detector="faster_rcnn").methods}
    ladder = [methods[name] for name in ("pseudo", "pseudo+spatial", "pseudo+spatial+selector", "psedet")]
    parts = [(len(m.views.scales), m.selector.fixed is None, m.calibration is not None) for m in ladder]
    assert parts == [(1, False, False), (3, False, False), (3, True, False), (3, True, True)]


def test_dependent_settings_follow_an_override():
    recipe = parse(recipe="paper", train={"epochs": 24, "image_size": 667, "depth": 101}).train
    assert (recipe.drop_after, recipe.short_side) == ((16, 22), 400)
    assert recipe.weights == "timm/resnet101.tv_in1k"
    assert parse(train={"epochs": 20, "drop_after": [16]}).train.drop_after == (16,)


def test_the_increments_schedule_is_the_recipes_then_trains_then_its_own():
    def schedules(**settings):
        config = parse(detector="faster_rcnn", recipe="paper", **settings)
        return [(one.epochs, one.drop_after, one.batch_size) for one in (config.train, config.increment)]

    assert schedules() == [(12 * 3, (7 * 3, 10 * 3), 8), (5 * 3, (3 * 3,), 16)]
    assert schedules(train={"batch_size": 2}, increment={"epochs": 5}) == [(36, (21, 30), 2), (5, (3,), 2)]


def test_data_root_prefixes_relative_sources():
    config = parse(data_root="sets", data={"train": "a.json", "val": "/b.json"})
    assert [str(path) for path in config.sources.values()] == ["sets/a.json", "/b.json"]


def test_the_settings_as_written_beside_the_results_mean_the_same():
    config = parse(
        methods=list(PRESETS),
        detector="faster_rcnn",
        recipe="paper",
        train={"epochs": 3},
        classes={"shuffle": 1},
    )
    assert Experiment.parse(config.model_dump(mode="json"), "again") == config


def test_another_veto_keeps_the_presets_threshold():
    selector = Method.model_validate({"name": "best", "selector": {"max_overlap": None}}).selector
    assert (selector.fixed, selector.max_overlap) == (0.35, None)


def test_a_dump_keeps_a_setting_that_its_preset_would_undo():
    config = parse(methods=[{"name": "best", "views": {"average": False}}])
    assert Experiment.parse(config.model_dump(mode="json"), "again") == config


def test_another_threshold_keeps_the_presets_veto():
    selector = Method.model_validate({"name": "best", "selector": {"queue": 5}}).selector
    assert (selector.queue, selector.fixed, selector.max_overlap) == (5, None, 0.5)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"calibration": "soft"}, "must be `score`"),
        ({"calibration": {"alpha": -1}}, "calibration.alpha"),
        ({"blend": 0.3}, "`blend` is gone"),
        ({"refit": False}, "`refit` is gone"),
        ({"replay": {"regions": 300}}, "`regions` is gone"),
    ],
)
def test_a_fault_in_bests_settings_is_named_once(given, message):
    with pytest.raises(UserError, match=message) as raised:
        Method.parse({"name": "best", **given}, "my.yaml")
    assert len(str(raised.value).splitlines()) == 1
