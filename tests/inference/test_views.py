import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from iodpipe.config.views import Views
from iodpipe.detectors.registry import DETECTORS
from iodpipe.inference.views import Found, View, best_of_view, fuse, views_of


def found(*rows):
    rows = np.array(rows, np.float32).reshape(-1, 6)
    return Found(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def test_the_six_views():
    views = views_of((640, 480), DETECTORS["gfl"].recipes["paper"], Views())
    sizes = [(533, 400), (1067, 800), (1600, 1200)]
    assert [(view.size, view.hflip) for view in views] == [(size, m) for size in sizes for m in (False, True)]


def test_equation_2_by_hand():
    view = View(original=(200, 100), size=(100, 50), hflip=True)
    boxes = np.array([[10, 5, 30, 25], [-4, 0, 10, 60]], np.float32)
    assert view.invert(boxes).tolist() == [[140, 10, 180, 50], [180, 0, 200, 100]]


def test_a_painted_box_comes_back_exactly_from_every_view():
    pixels = np.zeros((240, 320, 3), np.uint8)
    pixels[30:100, 44:120] = 255
    for view in views_of((320, 240), DETECTORS["gfl"].recipes["small"], Views()):
        rows, columns = np.nonzero(view.apply(pixels)[..., 0] > 127)
        seen = np.array([[columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]], np.float32)
        assert view.invert(seen)[0].tolist() == pytest.approx([44, 30, 120, 100], abs=1e-4)


@given(st.integers(1, 5000), st.integers(1, 5000), st.lists(st.floats(0, 1), min_size=4, max_size=4))
def test_views_invert_at_any_size(width, height, fractions):
    (left, right), (top, bottom) = sorted(fractions[:2]), sorted(fractions[2:])
    for view in views_of((width, height), DETECTORS["gfl"].recipes["paper"], Views()):
        seen = [1 - right, top, 1 - left, bottom] if view.hflip else [left, top, right, bottom]
        back = view.invert(np.array([seen]) * np.tile(view.size, 2))
        assert back[0] == pytest.approx(
            [left * width, top * height, right * width, bottom * height], abs=1e-9
        )


def test_a_view_keeps_its_best_boxes_without_nms():
    same, in_padding = [0, 0, 9, 9], [25, 0, 30, 9]
    raw = found([*same, 0.25, 0], [*same, 0.75, 0], [*in_padding, 1, 0], [*same, 0.5, 0], [*same, 0.04, 0])
    view = View((20, 20), (20, 20), False)
    assert best_of_view(raw, view, Views()).scores.tolist() == [0.75, 0.5, 0.25]
    assert best_of_view(raw, view, Views(per_view=2)).scores.tolist() == [0.75, 0.5]


def test_fusion_is_class_wise_nms_at_0_4():
    one = found([0, 0, 10, 10, 0.75, 0], [0, 0, 10, 10, 0.25, 1])
    other = found([0, 0, 10, 4.5, 0.625, 0], [0, 6.5, 10, 10, 0.5, 0])  # IoU 0.45 and 0.35 with the first
    assert fuse([one, other], Views(), 0.6).scores.tolist() == [0.75, 0.5, 0.25]


def test_averaging_by_hand():
    plain = found(
        [0, 0, 10, 10, 0.6, 0], [0, 0, 10, 9, 0.5, 0], [50, 0, 60, 10, 0.9, 0], [0, 0, 10, 10, 0.08, 1]
    )
    mean = fuse([plain, found([0, 0, 10, 15, 0.4, 0])], Views(average=True), 1)
    np.testing.assert_allclose(mean.boxes, [[0, 0, 10, 12], [50, 0, 60, 10]], rtol=1e-6)
    np.testing.assert_allclose(mean.scores, [0.5, 0.45], rtol=1e-6)


def test_a_box_between_two_objects_votes_for_the_better_alone():
    two = found([0, 0, 10, 10, 0.8, 0], [6, 0, 16, 10, 0.2, 0])
    mean = fuse([two, found([3, 0, 13, 10, 0.7, 0]), found()], Views(average=True), 1)
    np.testing.assert_allclose(mean.scores, [0.5, 0.2 / 3], rtol=1e-6)


@given(st.integers(0, 999), st.integers(0, 30), st.sampled_from([0.4, None]))
def test_the_mean_of_equal_views_is_their_nms(seed, count, iou):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(0, 30, (count, 2))
    boxes = np.c_[corners, corners + rng.uniform(5, 30, (count, 2))]
    view = found(*np.c_[boxes, rng.uniform(0.1, 1, count), rng.integers(2, size=count)])
    expected, mean = (
        fuse([view], Views(nms_iou=iou), 1),
        fuse([view] * 2, Views(nms_iou=iou, average=True), 1),
    )
    np.testing.assert_allclose(np.column_stack(mean), np.column_stack(expected), rtol=1e-5)
