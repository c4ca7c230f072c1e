import polars as pl
import pytest
import torch
from safetensors.torch import load_file, save_file

from iodpipe.config.training import Training
from iodpipe.data import tables
from iodpipe.data.split import split_step
from iodpipe.detectors import folder, resnet
from iodpipe.errors import UserError
from iodpipe.training.train import Start, train
from tests.samples import TINY, TINY_RCNN, make_scenes, read

MODELS = [{}, {"detector": "faster_rcnn", "base": TINY_RCNN}]


@pytest.fixture
def fit(tmp_path):
    data = read(make_scenes(tmp_path / "scenes", 12))

    def run(
        name,
        classes=("star", "ball"),
        previous=None,
        seed=0,
        detector="gfl",
        recipe="small",
        base=TINY,
        **overrides,
    ):
        labels = tmp_path / f"{name}.parquet"
        tables.write(labels, split_step(data, list(classes), 0, "all")[1], list(classes))
        (out := tmp_path / name).mkdir()
        train(
            labels,
            out,
            Training(detector=detector, recipe=recipe, train=base | overrides),
            seed,
            Start(previous),
        )
        return out

    return run


def weights(model):
    return load_file(model / folder.WEIGHTS)


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_decides_the_weights(fit, model):
    if torch.cuda.is_available():
        pytest.skip("CUDA's backward pass isn't deterministic")
    first, again, other = (
        fit(name, seed=seed, **model) / folder.WEIGHTS for name, seed in [("a", 0), ("b", 0), ("c", 1)]
    )
    assert first.read_bytes() == again.read_bytes() != other.read_bytes()


def test_a_student_starts_from_the_previous_weights_and_appends_its_classes(fit):
    base = fit("base")
    student = fit("student", ["arch", "star"], previous=base, seed=1, lr=1e-9)
    assert folder.read(student)[0].groups == [["star", "ball"], ["arch"]]
    for key in ("backbone.conv1.weight", "bbox_head.gfl_cls.weight"):
        old = weights(base)[key]
        torch.testing.assert_close(weights(student)[key][: len(old)], old)


def test_the_schedule_warms_up_and_drops(fit):
    model = fit(
        "model",
        ["arch", "ball", "cross", "kite", "star", "wedge"],
        batch_size=3,
        epochs=10,
        warmup=21,
        drop_after=[8],
    )
    history = pl.read_parquet(model / "history.parquet")
    assert history["iteration"].to_list() == [10, 20, 30, 40]
    assert history["lr"].to_list() == pytest.approx([0.45e-3, 0.95e-3, 1e-3, 1e-4], rel=0.01)


@pytest.mark.parametrize("model", MODELS)
def test_a_non_finite_loss_fails(fit, model):
    with pytest.raises(UserError, match=r"diverged.*train\.lr"):
        fit("model", optimizer="SGD", lr=1e30, max_grad_norm=None, epochs=3, **model)


def test_imagenet_weights_are_loaded_and_the_first_stage_and_norms_stay_frozen(fit, tmp_path):
    import torchvision

    imagenet = torchvision.models.resnet18().state_dict()
    save_file(imagenet, file := tmp_path / "imagenet.safetensors")
    trained = weights(fit("model", weights=str(file), width=64))
    changed = {
        key for key in imagenet if "fc." not in key and not trained[f"backbone.{key}"].equal(imagenet[key])
    }
    assert changed == {key for key, value in imagenet.items() if value.ndim == 4 and key[:6] > "layer1"}
    with pytest.raises(UserError, match="doesn't fit"):
        resnet.load_imagenet(torchvision.models.resnet34(), file)
    file.write_text("a pointer to the real file")
    with pytest.raises(UserError, match="not a whole safetensors file"):
        resnet.load_imagenet(torchvision.models.resnet18(), file)


@pytest.mark.slow
@pytest.mark.parametrize("detector", ["gfl", "faster_rcnn"])
def test_the_paper_recipe_trains_at_its_real_size(fit, detector):
    model = fit(
        "model",
        ["star"],
        detector=detector,
        recipe="paper",
        base={},
        epochs=1,
        batch_size=2,
        weights="timm/resnet50.tv_in1k",
    )
    assert weights(model)["neck.lateral_convs.2.conv.weight"].shape[0] == 256
    assert 0 < pl.read_parquet(model / "history.parquet")["loss"][-1] < 10
