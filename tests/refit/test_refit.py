import polars as pl
import pytest
import torch
from torch.testing import assert_close

from iodpipe.data import tables
from iodpipe.data.split import split_step
from iodpipe.detectors import folder
from iodpipe.detectors.card import POINTS, WEIGHTS
from iodpipe.detectors.gfl.model import dense_loss
from iodpipe.detectors.losses import quality_focal_loss
from iodpipe.detectors.pyramids import by_point
from iodpipe.errors import UserError
from iodpipe.refit import points, sampling
from iodpipe.refit.fitting import fit
from iodpipe.refit.points import EVERY_CLASS, Points
from iodpipe.replay.prototypes import BACKGROUND
from iodpipe.training.batches import Batches
from tests.detectors import stock
from tests.samples import make_scenes, read
from tests.stages import call

CLASSES = ["arch", "ball", "star"]


def cluster(count, feature, index, known, weight=1.0):
    """Points with one feature lit."""
    columns = (index, float(index != BACKGROUND), known, weight)
    features = torch.eye(9).half()[feature].repeat(count, 1)
    return Points(features, *(torch.full((count,), value) for value in columns))


@pytest.fixture
def labels(here):
    return split_step(read(make_scenes(here / "scenes", 8)), CLASSES, 0, "all")[1]


def refitted(here, name, detector, groups, labels, previous=None):
    tables.write(here / "labels.parquet", labels)
    stock.saved(here / f"{name}-trained", detector, groups)
    more = [f"--previous={previous}"] if previous else []
    call("refit", f"{name}-trained", "labels.parquet", *more, f"--out={name}")
    return here / name


@pytest.mark.parametrize("seed", range(3))
def test_a_window_times_the_weights_is_the_convolution(seed):
    torch.manual_seed(seed)
    layer = torch.nn.Conv2d(4, 3, 3, padding=1)
    maps = [torch.randn(2, 4, *torch.randint(1, 6, (2,)).tolist()).half().float() for _ in range(3)]
    logits = by_point([layer(level) for level in maps])
    chosen = torch.rand(logits.shape[:2]) < 0.6
    found = sampling.windows(maps, chosen).float() @ layer.weight.flatten(1).T + layer.bias
    assert_close(found, logits[chosen])


@pytest.mark.parametrize(("background", "tolerance"), [(10**9, 0.01), (1000, 0.15)])
def test_the_weighted_points_give_the_trainings_class_loss(labels, monkeypatch, background, tolerance):
    monkeypatch.setattr(points, "OF_BACKGROUND", background)
    labels, detector = labels.with_columns(quality=pl.lit(0.7, pl.Float32)), stock.ours("dynamic").eval()
    batches = Batches(labels, CLASSES, detector.recipe, 0)
    terms = [
        dense_loss(*detector.outputs(pixels, sizes), targets, "dynamic")["loss_cls"]
        for pixels, sizes, targets in map(batches.__getitem__, range(batches.per_epoch))
    ]
    expected = sum(term.total for term in terms) / sum(term.count for term in terms)

    found, before = sampling.sample(detector, labels, CLASSES, detector)
    logits = found.features.float() @ detector.class_layer.weight.flatten(1).T + detector.class_layer.bias
    targets = found.scores[:, None] * (found.classes[:, None] == torch.arange(3))
    loss = found.weights @ quality_focal_loss(logits, targets).sum(1)
    assert loss.item() == pytest.approx(expected.item(), rel=tolerance)
    assert before.equal(found.features)


def test_thinning_bounds_each_class_and_keeps_its_weight(monkeypatch):
    monkeypatch.setattr(points, "PER_CLASS", 5)
    monkeypatch.setattr(points, "OF_BACKGROUND", 7)
    kept = Points.joined(
        [cluster(20, 0, 0, 1), cluster(3, 1, 1, 2), cluster(30, 2, BACKGROUND, 2, 4.0)]
    ).thinned()
    assert (kept.classes + 1).bincount().tolist() == [7, 5, 3]
    assert (kept.classes + 1).bincount(kept.weights).tolist() == pytest.approx([120, 20, 3])


def test_old_background_teaches_no_later_class_and_a_class_without_points_stays():
    layer = torch.nn.Conv2d(1, 3, 3, bias=True)
    torch.nn.init.zeros_(layer.weight)
    old, new = cluster(50, 0, 0, EVERY_CLASS), cluster(50, 2, 2, EVERY_CLASS)
    assert fit(layer, Points.joined([old, cluster(50, 1, BACKGROUND, 2), new])) == 2
    signs = layer.weight.flatten(1)[:, :3].sign()
    assert signs.tolist() == [[1, -1, -1], [0, 0, 0], [-1, 0, 1]]


def test_stored_points_follow_the_drift_and_only_the_class_layer_changes(here, labels, monkeypatch):
    monkeypatch.setattr("iodpipe.refit.fitting.FEWEST_POINTS", 1)
    star, base = pl.col("class_name") == "star", stock.ours(classes=2)
    first = refitted(here, "first", base, [CLASSES[:2]], labels.filter(~star))
    student = stock.ours(classes=3)
    student.inherit(base.model.state_dict())
    for weight in student.model.bbox_head.cls_convs[-1].gn.parameters():
        weight.data *= 2
    second = refitted(here, "second", student, [CLASSES[:2], ["star"]], labels.filter(star), first)

    before, after = (Points.read(model / POINTS) for model in (first, second))
    assert set(after.classes.tolist()) == {BACKGROUND, 0, 1, 2}
    was, now = (one.features[one.classes == 0].float() for one in (before, after))
    assert (now - 2 * was).norm() < 0.02 * was.norm()
    trained = student.model.state_dict()
    changed = {key for key, weight in folder.read(second)[1].items() if not weight.equal(trained[key])}
    assert changed == set(student.class_outputs)


def test_with_no_scarce_class_the_weights_stay(here, labels, monkeypatch):
    monkeypatch.setattr("iodpipe.refit.fitting.FEWEST_POINTS", 1)
    base = stock.saved(here / "base", stock.ours(classes=2), [CLASSES[:2]])
    everywhere = pl.concat(labels.with_columns(class_name=pl.lit(name)) for name in CLASSES)
    model = refitted(here, "model", stock.ours(), [CLASSES[:2], ["star"]], everywhere, base)
    assert (model / WEIGHTS).read_bytes() == (here / "model-trained" / WEIGHTS).read_bytes()


def test_faults_are_named(here, labels):
    groups = [CLASSES[:2], ["star"]]
    base = stock.saved(here / "base", stock.ours(classes=2), groups[:1])
    (base / POINTS).write_bytes(b"cut short")
    for detector, known, rows, previous, message in [
        (stock.two_stage(), groups, labels, None, "works on gfl alone"),
        (stock.ours(classes=2), groups[:1], labels, None, "doesn't know star"),
        (stock.ours(), groups, labels.clear(), None, "no box"),
        (stock.ours(), [CLASSES], labels, base, "is not a student of"),
        (stock.ours(), groups, labels, base, "not a whole file of points"),
    ]:
        with pytest.raises(UserError, match=message):
            refitted(here, "model", detector, known, rows, previous)
    assert not (here / "model").exists()
