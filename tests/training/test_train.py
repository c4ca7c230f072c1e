import polars as pl
import pytest
import torch
from safetensors.torch import load_file, save_file

from iodpipe.config.execution import Execution
from iodpipe.data import tables
from iodpipe.data.split import split_step
from iodpipe.detectors import backbones, folder
from iodpipe.detectors.card import WEIGHTS
from iodpipe.messages.errors import UserError
from iodpipe.training.settings import Training
from iodpipe.training.train import Start, train
from tests.samples import TINIES, TINY, make_scenes, read

MODELS = [{"detector": name, "base": tiny} for name, tiny in TINIES.items()]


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
    return load_file(model / WEIGHTS)


@pytest.mark.parametrize("model", MODELS)
def test_a_seed_decides_the_weights(fit, model):
    if torch.cuda.is_available():
        pytest.skip("CUDA's backward pass isn't deterministic")
    first, again, other = (
        fit(name, seed=seed, **model) / WEIGHTS for name, seed in [("a", 0), ("b", 0), ("c", 1)]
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
        backbones.load_imagenet(torchvision.models.resnet34(), file)
    file.write_text("a pointer to the real file")
    with pytest.raises(UserError, match="not a whole safetensors file"):
        backbones.load_imagenet(torchvision.models.resnet18(), file)


@pytest.mark.slow
@pytest.mark.parametrize("detector", list(TINIES))
def test_the_paper_recipe_trains_at_its_real_size(real_data, tmp_path, detector):
    """Three iterations, each of two passes."""
    data = read(real_data / "coco-50/annotations/instances_train2017.json")
    labels = split_step(data, data.classes, 0, "all")[1]
    labels = labels.filter(pl.col("image").rank("dense") <= 6)
    tables.write(tmp_path / "labels.parquet", labels, data.classes)
    settings = Training(
        detector=detector,
        recipe="paper",
        train={"epochs": 1, "batch_size": 2, "weights": "timm/resnet50.tv_in1k"},
    )
    train(tmp_path / "labels.parquet", tmp_path, settings, 0, Start(), execution=Execution(images_per_pass=1))
    assert weights(tmp_path)["backbone.layer4.2.conv3.weight"].shape[0] == 2048
    ((iterations, loss),) = pl.read_parquet(tmp_path / "history.parquet").select("iteration", "loss").rows()
    assert iterations == 3
    assert 0 < loss < 100


@pytest.mark.parametrize(
    ("detector", "size", "batch", "optimizer", "lr", "warmup", "epochs", "drops", "backbone"),
    [
        ("gfl", (1333, 800), 16, "SGD", 0.01, 500, 12, (8, 11), 1),
        ("deformable_detr", (1333, 800), 32, "AdamW", 2e-4, 0, 50, (40,), 0.1),
        ("faster_rcnn", (1000, 600), 8, "SGD", 0.02, 500, 3 * 12, (3 * 7, 3 * 10), 0.01),
    ],
)
def test_the_paper_recipes_have_the_published_schedules(
    detector, size, batch, optimizer, lr, warmup, epochs, drops, backbone
):
    own = Training(detector=detector, recipe="paper").train
    assert ((own.image_size, own.short_side), own.batch_size, own.optimizer, own.lr) == (
        size,
        batch,
        optimizer,
        lr,
    )
    assert (own.warmup, own.epochs, own.drop_after, own.backbone_lr_scale) == (
        warmup,
        epochs,
        drops,
        backbone,
    )
