"""An experiment's outcome for the terminal: its table, and whether the old classes held."""

from pathlib import Path

import polars as pl

from iodpipe.config.metrics import METRICS
from iodpipe.config.views import CONFIDENT
from iodpipe.messages.errors import UserError, abridged, suggestion
from iodpipe.messages.printing import print_table
from iodpipe.methods.pseudo_labels import risk
from iodpipe.report import verdict
from iodpipe.report.outcome import Outcome, cell, filled

_MEANINGS = {
    "FPP": "FPP: points lost on step 0's classes.",
    "AbsGap": "AbsGap: points under joint.",
    "WorstLoss": "WorstLoss: points lost by the old class that lost most.",
    "FalseNew": f"FalseNew: boxes of new classes per old image, from a score of {CONFIDENT}.",
}


def show(folder: Path, metric: str | None = None, split: str = "val") -> None:
    if metric and metric not in METRICS:
        raise UserError(f"There is no metric '{metric}'. {suggestion(metric, METRICS)}")
    for outcome in (outcomes := Outcome.all_of(folder, split)):
        variant, settings = outcome.variant, outcome.variant.settings
        table = outcome.table(metric or outcome.metric)
        columns = filled(table, ["old", "new", "all", *_MEANINGS])
        print(
            f"\n{settings['name']}: {metric or outcome.metric} on {split}, {variant.detector}, "
            f"steps {variant.scenario}, images: {settings['images']}"
        )
        rows = (
            [row["method"], row["step"], *(cell(row, name) for name in columns)] for row in table.to_dicts()
        )
        print_table(["method", "step", *columns], rows)
        spread = [f"Mean ± deviation of {len(settings['seeds'])} seeds."] * (len(settings["seeds"]) > 1)
        print(*(_MEANINGS[name] for name in columns if name in _MEANINGS), *spread, sep="\n")
        for gap in outcome.gaps(metric or outcome.metric):
            print(gap)
        for run in outcome.final_runs:
            if risks := outcome.risks(run):
                print(f"{run.method}: {risk.warning(risks)}")
    for outcome in outcomes if split == "val" else []:
        for run in outcome.judged_runs:
            found = verdict.of_run(outcome, run)
            print(f"\nVerdict: {found.answer} {folder / outcome.variant.folder / run.folder / 'model'}")
            print("".join(f"  {reason}\n" for reason in found.reasons), end="")
    print(f"\nThe results are in {folder}; start with report.html.")


def guard(folder: Path, max_loss: float) -> None:
    faults = []
    for outcome in Outcome.all_of(folder):
        for (method, seed), rows in outcome.losses().group_by("method", "seed", maintain_order=True):
            run = Path(outcome.variant.folder, method, f"seed{seed}")
            hurt = rows.filter(pl.col("loss") > max_loss).sort("loss", descending=True)
            for name, before, after in hurt.select("class_name", "before", "after").iter_rows():
                faults.append(f"{run}: {name} fell from {before:.1f} to {after:.1f} {outcome.metric}.")
            if unseen := rows.filter(pl.col("loss").is_null())["class_name"].to_list():
                faults.append(
                    f"{run}: no validation image is labelled for {abridged(unseen)}. Give a `val` that is."
                )
    if faults:
        raise UserError(
            "\n  ".join([f"The old classes can't be shown to have lost at most {max_loss:g}:", *faults])
        )
    print(f"No old class has lost more than {max_loss:g}.")
