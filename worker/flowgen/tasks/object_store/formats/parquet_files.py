"""Parquet files."""

from collections.abc import Iterator
from typing import BinaryIO

import pyarrow
import pyarrow.parquet

from flowgen.tasks.object_store.formats.source import MIB


def read(file: BinaryIO, rows: int) -> Iterator[pyarrow.RecordBatch]:
    # By default pyarrow would fetch whole row groups ahead, and keep them.
    parquet = pyarrow.parquet.ParquetFile(file, pre_buffer=False, buffer_size=MIB, page_checksum_verification=True)
    yield from parquet.iter_batches(rows, use_threads=False)
