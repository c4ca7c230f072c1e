import json

import pytest

from iodpipe.config.scenario import Shuffle, class_groups, parse_steps, sizes
from iodpipe.messages.errors import UserError

NAMES = ["dog", "Cat", "bus", "ant"]


@pytest.mark.parametrize(
    ("given", "expected"),
    [("10+10", [10, 10]), ("40+10x4", [40, 10, 10, 10, 10]), ("4 + 2×2", [4, 2, 2]), (7, [7])],
)
def test_sizes(given, expected):
    assert sizes(parse_steps(given)) == expected


@pytest.mark.parametrize(
    ("order", "steps", "expected"),
    [
        ("alphabetical", "2+2", [["ant", "bus"], ["Cat", "dog"]]),
        ("dataset", "1+2", [["dog"], ["Cat", "bus"]]),
        (["bus", "dog"], "1+1", [["bus"], ["dog"]]),
        ("alphabetical", [["dog"], ["bus", "ant"]], [["dog"], ["bus", "ant"]]),
    ],
)
def test_groups(order, steps, expected):
    assert class_groups(order, steps, NAMES) == expected


@pytest.mark.parametrize(
    ("order", "steps", "message"),
    [("dataset", "3+2", "needs 5 classes"), (["dogs"], "1", "Did you mean 'dog'")],
)
def test_groups_that_the_data_lacks(order, steps, message):
    with pytest.raises(UserError, match=message):
        class_groups(order, steps, NAMES)


def test_shuffle_gives_psedets_order_of_coco(real_data):
    content = json.loads((real_data / "coco-50/annotations/instances_val2017.json").read_text())
    ids = sorted(kind["id"] for kind in content["categories"])
    assert class_groups(Shuffle(shuffle=123), "5", list(map(str, ids))) == [["37", "82", "24", "4", "16"]]
