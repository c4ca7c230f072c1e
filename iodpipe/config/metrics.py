"""The metrics that a config or a command can name."""

from typing import Literal, get_args

Metric = Literal["AP", "AP50", "AP75", "APs", "APm", "APl", "VOC07_AP50", "VOC12_AP50"]
METRICS: tuple[str, ...] = get_args(Metric)
COUNTS = ("FalseNew", "OldOnNew", "OldOnNew_before")
"""Boxes for each image or object. Over several classes they add up, where the others are averaged."""


def nearest_metric(metric: str) -> str:
    """Of AP, AP50 and AP75, which have bootstrap intervals."""
    return "AP75" if metric == "AP75" else "AP50" if metric.endswith("AP50") else "AP"
