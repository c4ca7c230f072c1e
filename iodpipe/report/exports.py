"""The papers' table, for a spreadsheet and for LaTeX."""

import polars as pl

from iodpipe.messages import printing
from iodpipe.report.outcome import COLUMNS, Outcome, cell, filled

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "±": r"$\pm$",
}


def shown_metrics(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys([outcome.metric, "AP", "AP50", "AP75"]))


def as_csv(outcomes: list[Outcome]) -> str:
    rows = pl.concat(_table(outcome, metric) for outcome in outcomes for metric in shown_metrics(outcome))
    return printing.csv(rows.with_columns(pl.col(pl.Float64).round(2)))


def as_latex(outcomes: list[Outcome]) -> str:
    """A `tabular` for booktabs, in the config's metric."""
    table = pl.concat(_table(outcome, outcome.metric) for outcome in outcomes)
    names, numbers = ["detector", "scenario", "method"], filled(table, COLUMNS)
    lines = [
        [*names, "step", *numbers],
        *(
            [*(row[name] for name in names), str(row["step"]), *(cell(row, name) for name in numbers)]
            for row in table.to_dicts()
        ),
    ]
    heading, *body = (
        " & ".join(text.translate(str.maketrans(_LATEX)) for text in line) + r" \\" for line in lines
    )
    begin = rf"\begin{{tabular}}{{lll{'r' * (len(numbers) + 1)}}}"
    return "\n".join(
        [
            f"% {outcomes[0].metric}",
            begin,
            r"\toprule",
            heading,
            r"\midrule",
            *body,
            r"\bottomrule",
            "\\end{tabular}\n",
        ]
    )


def _table(outcome: Outcome, metric: str) -> pl.DataFrame:
    names = {"detector": outcome.variant.detector, "scenario": outcome.variant.scenario, "metric": metric}
    return outcome.table(metric).select(
        *(pl.lit(value).alias(name) for name, value in names.items()), pl.all()
    )
