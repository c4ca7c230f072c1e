import os
from collections import OrderedDict, defaultdict, deque
from pathlib import Path

import numpy as np
import pytest
import torch
from mmengine import Config, ConfigDict
from mmengine.logging import HistoryBuffer
from torch.testing import assert_close

from iodpipe.exchange.checkpoint import read_checkpoint
from iodpipe.messages.errors import UserError

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.parametrize("zipped", [False, True])]


class Notes(dict):
    """Pickled item by item, like mmcv's ConfigDict."""


class MakesAFolder:
    def __reduce__(self):
        return os.mkdir, ("ran",)


def saved(content, zipped, **options):
    torch.save(content, "my.pth", _use_new_zipfile_serialization=zipped, **options)
    return Path("my.pth")


@pytest.mark.parametrize("protocol", [2, 4])
def test_weights_are_read_whatever_lies_beside_them(zipped, protocol):
    table, marked = torch.randn(4, 6), torch.randn(2)
    marked.note = "mine"
    weights = OrderedDict(
        table=table,
        view=table[1:, ::2].T,
        half=table.half(),
        brain=table.bfloat16(),
        count=torch.tensor(7),
        flags=table > 0,
        empty=torch.zeros(0, 3),
        parameter=torch.nn.Parameter(torch.randn(3)),
        marked=marked,
    )
    meta = {
        "seed": np.int64(3),
        "best": {np.float32(0.4): np.arange(3), torch.float16: {1, 2}},
        "cfg": Config({"model": {"type": "GFL"}}),
        "notes": [Notes(a=1), defaultdict(list, a=[1]), deque([1, 2]), Path("work_dir"), MakesAFolder()],
        "dataset_meta": {"CLASSES": ("cat", "ü")},
    }
    content = {
        "meta": meta,
        "message_hub": {"loss": HistoryBuffer([0.5, 0.25], [1, 1])},
        "optimizer": {"state": {0: torch.randn(5, dtype=torch.float64)}},
        "state_dict": OrderedDict((f"module.{key}", value) for key, value in weights.items()),
    }
    found, classes = read_checkpoint(saved(content, zipped, pickle_protocol=protocol))
    assert_close(found, dict(weights), rtol=0, atol=0)
    assert classes == ["cat", "ü"] and not Path("ran").exists()


@pytest.mark.parametrize(
    ("meta", "classes"),
    [
        ({"dataset_meta": {"classes": ["a", "b"]}}, ["a", "b"]),
        ({"dataset_meta": ConfigDict(CLASSES=("a", "b"))}, ["a", "b"]),
        (Notes(CLASSES="alone"), ["alone"]),
        ({"CLASSES": [np.str_("a")]}, None),
        (None, None),
    ],
)
def test_where_the_classes_are(zipped, meta, classes):
    assert read_checkpoint(saved({"state_dict": {"a": torch.ones(1)}, "meta": meta}, zipped))[1] == classes


def test_a_file_cut_off_anywhere_is_damaged(zipped):
    file = saved({"state_dict": {"a": torch.ones(9)}, "optimizer": torch.ones(9)}, zipped)
    whole = file.read_bytes()
    for length in range(len(whole) - 1, 0, -7):
        file.write_bytes(whole[:length])
        with pytest.raises(UserError, match="is damaged"):
            read_checkpoint(file)


def test_a_file_without_checksums(zipped):
    torch.serialization.set_crc32_options(False)
    try:
        file = saved({"a": torch.ones(2)}, zipped)
    finally:
        torch.serialization.set_crc32_options(True)
    assert read_checkpoint(file)[0]["a"].tolist() == [1, 1]


def test_a_pickled_model_has_no_state_dict(zipped):
    with pytest.raises(UserError, match="no `state_dict`"):
        read_checkpoint(saved(torch.nn.Linear(2, 2), zipped))
