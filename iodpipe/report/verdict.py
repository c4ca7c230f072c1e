"""Whether a model can be shipped, and why."""

from dataclasses import dataclass
from typing import Literal

import polars as pl

from iodpipe.config.metrics import nearest_metric
from iodpipe.config.scenario import classes_of
from iodpipe.evaluation.assessment import CLASSES
from iodpipe.messages.errors import abridged
from iodpipe.report.outcome import Outcome
from iodpipe.storage.manifest import Run

USUAL_LOSS = 2.0
"""The points that an old class may lose, without `max_ap_loss`."""
FEWEST_IMAGES = 3
LEAST_AP50, LEAST_MEAN_AP50 = 5, 10
MOST_FALSE_BOXES = 0.5
"""Of all new classes together, for each old image."""


@dataclass(frozen=True)
class Verdict:
    answer: Literal["ship", "don't ship", "can't tell"]
    reasons: list[str]


def of_run(outcome: Outcome, run: Run) -> Verdict:
    *earlier, new = outcome.variant.groups[: run.step + 1]
    if (rows := outcome.assessed(run, CLASSES)) is None:
        return Verdict("can't tell", ["No validation image could score it."])
    limit = outcome.variant.settings["max_ap_loss"]
    since_learned = outcome.losses().filter(method=run.method, seed=run.seed)
    return judge(rows, classes_of(earlier), new, outcome.metric, limit, since_learned)


def judge(
    rows: pl.DataFrame,
    old: list[str],
    new: list[str],
    metric: str,
    limit: float | None,
    since_learned: pl.DataFrame,
) -> Verdict:
    """`rows` are an assessment's classes. A fault outweighs a doubt."""
    faults, doubts, facts = list[str](), list[str](), list[str]()
    allowed, unit = USUAL_LOSS if limit is None else limit, nearest_metric(metric)
    held = rows.filter(pl.col("class_name").is_in(old)).with_columns(
        change=pl.col("after") - pl.col("before")
    )
    held, learned = held.sort("change"), rows.filter(pl.col("class_name").is_in(new)).sort("AP50")

    lost = (pl.col("change") < -allowed) & (pl.col("high") < 0)
    if text := _changes(held.filter(lost)):
        faults.append(f"Old classes lost over {allowed:g} {unit}: {text}.")
    named = held.filter((pl.col("low") < -allowed) if limit is None else lost)["class_name"]
    over = since_learned.filter(pl.col("loss") > allowed, ~pl.col("class_name").is_in(named.implode()))
    if falls := [f"{name} by {loss:.1f}" for name, loss in over.select("class_name", "loss").rows()]:
        verdicts, bar = (doubts, f"{allowed:g}") if limit is None else (faults, "`max_ap_loss`")
        verdicts.append(f"Since they were learned, these fell by more than {bar}: {abridged(falls)}.")
    if text := _changes(held.filter(~lost, pl.col("low") < -allowed)):
        doubts.append(
            f"These may have lost over {allowed:g} {unit}, and need more validation images: {text}."
        )
    if held.height:
        facts.append(f"No old class lost over {allowed:g} {unit}. The worst: {_changes(held[:1])}.")

    if learned.height:
        mean, (worst, least) = learned["AP50"].to_numpy().mean(), learned.select("class_name", "AP50").row(0)
        scores = f"{mean:.1f} AP50" + f" on average, and {worst} only {least:.1f}" * (learned.height > 1)
        if least < LEAST_AP50 or mean < LEAST_MEAN_AP50:
            faults.append(f"It has hardly learned {worst}: the new classes reach {scores}.")
        facts.append(f"The new classes reach {scores.replace(' only ', ' ')}.")
    elif held.height and (mean := held["AP50"].to_numpy().mean()) < LEAST_MEAN_AP50:
        faults.append(f"It finds hardly anything: its classes reach {mean:.1f} AP50.")
    false, unchecked = (float(learned[name].sum()) for name in ("false", "unchecked"))
    if false > MOST_FALSE_BOXES:
        faults.append(f"The new classes draw {false:.1f} false boxes per old image.")
    elif false + unchecked > MOST_FALSE_BOXES:
        doubts.append(
            f"The new classes draw {false + unchecked:.1f} boxes per old image, where they aren't labelled. "
            "If those images show none of them, set `complete_val: true`."
        )
    elif learned["false"].count():
        facts.append(f"They draw {false + unchecked:.2f} boxes per old image.")

    if unscored := [name for name in old + new if name not in rows["class_name"]]:
        doubts.append(f"There is no validation data for {abridged(unscored, 12)}.")
    if rare := rows.filter(pl.col("images") < FEWEST_IMAGES)["class_name"].to_list():
        doubts.append(f"Fewer than {FEWEST_IMAGES} validation images show {abridged(rare)}.")
    if faults or doubts:
        return Verdict("don't ship" if faults else "can't tell", faults + doubts)
    return Verdict("ship", facts)


def _changes(rows: pl.DataFrame) -> str:
    columns = rows.select("class_name", "change", "low", "high").rows()
    return abridged(
        [f"{name} {change:+z.1f} ({low:+z.1f} to {high:+z.1f})" for name, change, low, high in columns], 3
    )
