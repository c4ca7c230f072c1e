from pathlib import Path

import polars as pl

from iodpipe.data import tables
from iodpipe.methods.pseudo_labels.risk import at_risk
from tests.samples import candidates
from tests.stages import call


def boxes(name, count, score, source="pseudo", x=0):
    rows = candidates([(f"{at}.jpg", name, score) for at in range(count)]).rows
    return rows.with_columns(pl.col("x1", "x2") + x, source=pl.lit(source))


def test_only_real_boxes_and_confident_labels_of_their_own_objects_protect_a_class():
    labels = pl.concat(
        [
            boxes("new", 20, 1, "annotation"),
            boxes("common", 10, 0.9, x=50),
            boxes("rare", 9, 0.9, x=50),
            boxes("noise", 20, 0.55, x=50),
            boxes("lookalike", 20, 0.9, x=1),
            boxes("replayed", 10, 1, "annotation", x=90),
        ]
    )
    old = ["common", "rare", "noise", "lookalike", "replayed", "absent"]
    assert at_risk(labels, old) == {"rare": 9, "noise": 0, "lookalike": 0, "absent": 0}


def test_union_names_them_before_any_training(here, capsys):
    tables.write(Path("real.parquet"), boxes("new", 3, 1, "annotation"))
    tables.write(Path("found.parquet"), boxes("common", 12, 0.9, x=50).drop("source"), ["common", "absent"])
    call("fit-thresholds", "found.parquet", "--out=thresholds.parquet")
    call("union", "real.parquet", "found.parquet", "thresholds.parquet", "--out=labels")
    assert "in the training images: absent (0)." in capsys.readouterr().err
