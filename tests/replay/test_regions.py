from math import log

import polars as pl
import pytest
import torch
from torch.testing import assert_close

from iodpipe.config.methods import Replay
from iodpipe.data.split import split_step
from iodpipe.detectors import folder
from iodpipe.detectors.card import PROTOTYPES
from iodpipe.replay import features
from iodpipe.replay.drift import compensate
from iodpipe.replay.extraction import extract
from iodpipe.replay.prototypes import BACKGROUND, Prototypes
from iodpipe.replay.regions import balanced_loss, linear_drift
from iodpipe.replay.retrain import replay
from tests.detectors import stock
from tests.samples import make_scenes, read

CLASSES = ["arch", "ball", "star"]


def test_a_mixing_of_the_channels_is_recovered():
    torch.manual_seed(0)
    mix = torch.nn.Conv2d(6, 6, 1).requires_grad_(False)
    before, old = torch.randn(500, 6, 7, 7), torch.randn(4, 6, 7, 7)
    found = linear_drift(before.flatten(1), mix(before).flatten(1), old.flatten(1), 6)
    assert_close(found, (mix(old) - old).flatten(1), atol=1e-3, rtol=0)


def test_the_balanced_loss_by_hand():
    def part(*rows):
        return Prototypes.joined([Prototypes.fresh(torch.tensor([p]).log(), index) for index, p in rows])

    old = part((0, [0.5, 0.25, 0.25]), (0, [0.2, 0.4, 0.4]), (BACKGROUND, [0.1, 0.2, 0.7]))
    new = part((1, [0.1, 0.8, 0.1]), (BACKGROUND, [0.3, 0.3, 0.4]))
    loss = balanced_loss(torch.nn.Identity(), old, new, Replay(new_weight=0.5, background_weight=3))
    total = -log(0.5 * 0.2) / 2 - 0.5 * log(0.8) - 2 * 3 * log(0.7 * 0.4) / 2
    assert loss.item() == pytest.approx(total / (1 + 0.5 + 6))


@pytest.mark.parametrize("layer", ["roi", "fc"])
@pytest.mark.parametrize(("first", "second"), [(3, 3), (0, 3), (3, 0)])
def test_a_lineage_stays_within_its_limits_whichever_kind_it_started_with(
    tmp_path, monkeypatch, layer, first, second
):
    monkeypatch.setattr(features, "BACKGROUND_REGIONS", 10)
    labels = split_step(read(make_scenes(tmp_path / "scenes", 8)), CLASSES, 0, "all")[1]
    earlier, later = (Replay(layer=layer, regions=count, iterations=2) for count in (first, second))
    base = stock.saved(tmp_path / "base", stock.two_stage(2), [CLASSES[:2]])
    extract(base, labels, earlier)[0].write(tmp_path / "first", CLASSES[:2], layer)
    (previous := tmp_path / "previous").mkdir()
    replay(base, tmp_path / "first", None, earlier, previous)

    student = stock.saved(tmp_path / "student", stock.two_stage(3), [CLASSES[:2], ["star"]])
    compensate(previous, student, labels, later)[0].write(tmp_path / "old", CLASSES, layer)
    extract(student, labels, later)[0].write(tmp_path / "new", CLASSES, layer)
    replay(student, tmp_path / "new", tmp_path / "old", later, tmp_path)

    stored = Prototypes.read(tmp_path / PROTOTYPES, CLASSES, layer)
    assert set(stored.classes.tolist()) >= {0, 1, 2}
    assert (stored.classes == BACKGROUND).sum() == (10 if second else 0)
    if second:
        mean, *regions = stored.vectors[stored.classes == 2]
        assert len(regions) == min(3, labels.filter(pl.col("class_name") == "star").height)
        assert_close(mean, torch.stack(regions).mean(0), atol=1e-2, rtol=1e-2)
    assert not folder.load(tmp_path)[1].head.fc_cls.bias.equal(folder.load(student)[1].head.fc_cls.bias)
