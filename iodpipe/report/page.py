"""report.html: one file, which starts with the answer."""

import platform
from datetime import timedelta
from importlib.metadata import version
from pathlib import Path
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from iodpipe import __version__
from iodpipe.config.metrics import nearest_metric
from iodpipe.config.views import CONFIDENT
from iodpipe.inspection.gallery import LEGEND
from iodpipe.methods.pseudo_labels import risk
from iodpipe.report import evidence, exports, scores, shipping, training, verdict
from iodpipe.report.embedding import data_url
from iodpipe.report.outcome import Outcome
from iodpipe.report.view import settings_text
from iodpipe.storage.files import write_text
from iodpipe.storage.manifest import PUBLISHED, Manifest, split_file

MOST_PICTURES = 128
"""In a whole report. At up to 60 kB each, they leave half of its 15 MB to the rest."""


def write_report(folder: Path) -> None:
    manifest, outcomes = Manifest.read(folder / PUBLISHED), Outcome.all_of(folder)
    has_test = (folder / split_file("test", "metrics.parquet")).exists()
    tests = Outcome.all_of(folder, "test") if has_test else [None] * len(outcomes)
    files = {"table.csv": exports.as_csv(outcomes), "table.tex": exports.as_latex(outcomes)}
    stages, machines = training.costs(folder, manifest)

    pages = Environment(
        loader=PackageLoader("iodpipe.report"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    pages.filters["duration"] = lambda seconds: timedelta(seconds=round(seconds))
    libraries = (f"{name} {version(name)}" for name in ("mmdet", "mmengine", "snakemake"))
    page = pages.get_template("report.html").render(
        name=manifest.name,
        parts=[_part(*pair, MOST_PICTURES // len(outcomes)) for pair in zip(outcomes, tests, strict=True)],
        downloads={name: data_url(text.encode(), "text/plain") for name, text in files.items()},
        stages=stages,
        machines=machines,
        versions=[f"iodpipe {__version__}", f"Python {platform.python_version()}", *libraries],
        legend=LEGEND,
        limits={"hurt": verdict.USUAL_LOSS, "objects": risk.FEWEST_OBJECTS, "confident": CONFIDENT},
    )
    for name, text in (files | {"report.html": page}).items():
        write_text(folder / name, text)


def _part(outcome: Outcome, test: Outcome | None, pictures: int) -> dict[str, Any]:
    labelling = [run for run in outcome.final_runs if "candidates.parquet" in run.files]
    # Half of the pictures are of labels, in galleries of four to eight, for as many methods as that allows.
    each = min(8, max(4, pictures // 2 // max(1, len(labelling)) // 4 * 4))
    room = [each if (index + 1) * each <= pictures // 2 else 0 for index in range(len(labelling))]
    judged = [run for run in outcome.final_runs if run in outcome.judged_runs]
    pairs = min(4, pictures // 8 // max(1, len(judged)))
    return {
        "verdicts": [(run, verdict.of_run(outcome, run)) for run in outcome.judged_runs],
        "shipping": list(filter(None, (shipping.of_run(outcome, run, pairs) for run in judged))),
        "unit": nearest_metric(outcome.metric),
        "variant": outcome.variant,
        "metric": outcome.metric,
        "methods": [run.method for run in outcome.final_runs],
        "answer": scores.answer(outcome),
        "gaps": outcome.gaps(outcome.metric),
        "tables": scores.paper_tables(outcome),
        "test_tables": scores.paper_tables(test) if test else {},
        "label_scores": scores.label_scores(outcome),
        "groups_chart": scores.groups_chart(outcome),
        "classes": scores.per_class(outcome),
        "labels": [
            evidence.of_labels(outcome, run, count) for run, count in zip(labelling, room, strict=True)
        ],
        "strips": evidence.side_by_side(outcome, pictures // 4),
        "drift": training.drift(outcome),
        "loss_chart": training.loss_chart(outcome),
        "settings": settings_text(outcome.variant),
    }
