"""PseDet's temporal enhancement (equation 3): each class is labelled by the model that first learned it."""

from collections.abc import Sequence

import polars as pl

from iodpipe.data.tables import CANDIDATES, Table


def pool(dumps: Sequence[Table], images: pl.DataFrame) -> Table:
    """Gather the candidates on `images`, taking each class from the earliest model that knows it.

    `dumps` are the shards of any models of one lineage. A later model knows all the
    classes of an earlier one and more, so shards with the same classes are those of one model.
    """
    classes: list[str] = []
    supplied: list[str] = []
    parts = []
    for dump in sorted(dumps, key=lambda dump: len(dump.classes)):
        if new := [name for name in dump.classes if name not in classes]:
            supplied = new
            classes += new
        rows = dump.rows.select(*CANDIDATES).filter(pl.col("class_name").is_in(supplied))
        parts.append(rows.join(images, on="image", how="semi", maintain_order="left"))
    # An image's rows come from one shard per model, so this order doesn't depend on the sharding.
    return Table(pl.concat(parts).sort("image", maintain_order=True), classes)
