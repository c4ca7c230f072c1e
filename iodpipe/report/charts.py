"""The report's charts, each a row of panels as one SVG file."""

import io
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib
import polars as pl
from matplotlib.figure import Figure

from iodpipe.report.embedding import data_url

_STYLE: Any = {
    "text.parse_math": False,  # A name with dollar signs is still a name.
    "svg.fonttype": "none",  # The browser's fonts have every script.
    "svg.hashsalt": "iodpipe",
    "font.size": 9,
    "axes.titlesize": 10,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "grid.color": "#eeeeee",
    "axes.axisbelow": True,
    "legend.frameon": False,
}
_PANELS_PER_ROW = 4


def lines(rows: pl.DataFrame, panel: str, line: str, x: str, y: str, *, points: bool = False) -> str:
    """A panel for each value of the column `panel`, with a line for each value of `line`."""
    names = rows[line].unique(maintain_order=True).to_list()
    panels = rows.partition_by(panel, as_dict=True)
    with _chart([str(title) for (title,) in panels], x, y) as (figure, axes):
        drawn = {}
        for plot, part in zip(axes, panels.values(), strict=True):
            for (name,), own in part.partition_by(line, as_dict=True).items():
                index = names.index(name)
                style = {"color": f"C{index % 10}", "linestyle": ["-", "--", ":"][index // 10 % 3]}
                style |= {"color": "black", "linestyle": "--"} if points and name == "all" else {}
                (drawn[name],) = plot.plot(
                    own[x], own[y], marker="o" if points else None, markersize=4, clip_on=False, **style
                )
        if points:
            for plot in axes:
                steps = rows[x].unique().sort().to_list()
                plot.set(xticks=steps, xlim=(steps[0] - 0.2, steps[-1] + 0.2))
        axes[0].set_ylim(bottom=0)
        figure.legend([drawn[name] for name in names], names, loc="outside right upper")
        return _svg(figure)


def calibration(boxes: pl.DataFrame) -> str:
    """PseDet's Figure 4. On the diagonal, a label counts as much as it is right."""
    with _chart(["before calibration", "after calibration"], "", "IoU with the true box") as (figure, axes):
        for plot, (column, name) in zip(axes, [("score", "score"), ("quality", "q")], strict=True):
            for kept, label, colour in ((False, "rejected", "#e8703a"), (True, "kept", "#1f77b4")):
                own = boxes.filter(kept=kept)
                plot.scatter(
                    own[column], own["iou"], 6, colour, alpha=0.4, linewidths=0, label=label, rasterized=True
                )
            plot.plot([0, 1], [0, 1], color="#999999", linewidth=0.8)
            plot.set(xlabel=name, xlim=(-0.02, 1.02), ylim=(-0.02, 1.02))
        figure.legend(*axes[0].get_legend_handles_labels(), loc="outside right upper", markerscale=3)
        return _svg(figure)


@contextmanager
def _chart(titles: Sequence[str], x: str, y: str) -> Iterator[tuple[Figure, list[Any]]]:
    columns, rows = min(len(titles), _PANELS_PER_ROW), -(-len(titles) // _PANELS_PER_ROW)
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph|constrained_layout")
        figure = Figure((2.7 * columns + 1.8, 2.5 * rows + 0.2), layout="constrained")
        axes = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
        for unused in axes[len(titles) :]:
            unused.remove()
        for index, (plot, title) in enumerate(zip(axes, titles, strict=False)):
            plot.set(title=title, xlabel=x, ylabel="" if index % columns else y)
        yield figure, axes[: len(titles)]


def _svg(figure: Figure) -> str:
    figure.savefig(content := io.BytesIO(), format="svg", dpi=144, metadata={"Date": None, "Creator": None})
    return data_url(content.getvalue(), "image/svg+xml")
