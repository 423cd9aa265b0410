"""Write nine numbered rows to a Parquet file, and stream them."""

from collections.abc import Sequence
from itertools import islice

import pyarrow as pa
import pyarrow.parquet as pq
from litdata import StreamingDataset, index_parquet_dataset
from litdata.streaming.item_loader import ParquetLoader

from shardcase_fixtures import Context
from shardcase_fixtures.reference import assert_matches


def run(
    ctx: Context, groups: Sequence[int] = (5, 2, 2), count: int = 9, low_memory: bool = True
) -> None:
    folder = ctx.workdir / "data"
    folder.mkdir()
    path, table = folder / "rows.parquet", pa.table({"number": range(sum(groups))})
    with pq.ParquetWriter(path, table.schema) as writer:
        for index, size in enumerate(groups):
            writer.write_table(table.slice(sum(groups[:index]), size))

    index_parquet_dataset(str(folder), str(folder))
    dataset = StreamingDataset(str(folder), item_loader=ParquetLoader(low_memory=low_memory))
    read = [row["number"] for row in islice(dataset, count)]
    assert_matches(read, pq.read_table(path)["number"].to_pylist()[:count], name="rows")
