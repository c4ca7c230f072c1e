import json

import duckdb
import pandas as pd
import pytest

from iodpipe.data import tables
from iodpipe.messages.errors import UserError
from iodpipe.storage import formats
from tests.samples import candidates

ROW = {"image": "a.jpg", "class_name": "cat", "x1": 0, "y1": 1, "x2": 2.5, "y2": 3, "score": 0.5}


def test_pandas_and_duckdb_read_our_tables(tmp_path):
    tables.write(path := tmp_path / "t.parquet", candidates([("a.jpg", "cat", 0.5)]).rows)
    assert pd.read_parquet(path).iloc[0].tolist() == ["a.jpg", "cat", 0, 0, 10, 10, 0.5, 0]
    assert duckdb.read_parquet(str(path)).types[:3] == ["VARCHAR", "VARCHAR", "FLOAT"]


def test_classes_survive_without_rows_and_under_any_path(tmp_path):
    path = tmp_path / "run[1]*" / "score=3" / "t[0].parquet"
    tables.write(path, candidates([("a", "cat", 0.5)]).rows, ["dog", "cat"])
    table = tables.read(path, tables.BOXES)
    assert (table.classes, table.rows["score"].to_list()) == (["dog", "cat"], [0.5])


def test_a_pandas_table_is_accepted(tmp_path):
    pd.DataFrame([ROW], index=[5]).astype({"class_name": "category"}).to_parquet(tmp_path / "t.parquet")
    table = tables.read(tmp_path / "t.parquet", tables.LABELS)
    assert table.rows.select(*tables.LABELS).row(0) == (*ROW.values(), 1, "annotation", 0, "target")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"score": 87}, "row 0: score is 87. It must be between 0 and 1"),
        ({"score": float("nan")}, "row 0: score"),
        ({"x1": "left"}, "row 0: x1 is 'left'"),
        ({"x1": [1, 2]}, "one value in each row"),
        ({"class_name": 3}, "must hold names"),
        ({"image": None}, "row 0: image is None"),
    ],
)
def test_bad_values_are_named(tmp_path, change, message):
    pd.DataFrame([ROW | change]).to_parquet(tmp_path / "t.parquet")
    with pytest.raises(UserError, match=message):
        tables.read(tmp_path / "t.parquet", tables.BOXES)


def test_bad_files_are_named(tmp_path):
    path = tmp_path / "t.parquet"
    pd.DataFrame([ROW]).drop(columns="score").to_parquet(path)
    with pytest.raises(UserError, match=r"lacks the column.* score"):
        tables.read(path, tables.BOXES)
    path.write_bytes(path.read_bytes()[:-10])
    with pytest.raises(UserError, match="not a whole Parquet file"):
        tables.read(path, tables.BOXES)
    candidates([]).rows.write_parquet(path, metadata={"iodpipe": json.dumps({"format": formats.FORMAT + 1})})
    with pytest.raises(UserError, match="Upgrade iodpipe"):
        tables.read(path, tables.BOXES)
