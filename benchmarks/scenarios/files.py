"""A local CSV file to zstd Parquet. An event is a row, and each figure covers the whole process, start included."""

import random
import shutil

import pyarrow.compute
import pyarrow.dataset

from benchmarks.measuring import OURS, Contender, compare, flowgen, module, run_to_end

_ROWS_IN_A_BLOCK = 100_000


def csv(folder, options):
    rows = write_orders(folder / "orders.csv", options.scaled(1000 * 10**6))
    contenders = [
        Contender(OURS, converting(folder, "orders")),
        Contender("Bare streaming pyarrow", module("pyarrow_csv", folder / "orders.csv", folder / "out")),
    ]
    return compare("CSV → Parquet", options.chosen(contenders), lambda one: measure(one, folder, rows), options.runs)


def memory(folder, options):
    sizes = {f"{options.scaled(size):,} MB": options.scaled(size) * 10**6 for size in (200, 2000)}
    rows = {name: write_orders(folder / f"{size}.csv", size) for name, size in sizes.items()}
    contenders = [Contender(name, converting(folder, str(size))) for name, size in sizes.items()]
    title = "CSV → Parquet by the file's size"
    return compare(title, contenders, lambda one: measure(one, folder, rows[one.name]), options.runs)


def converting(folder, name, *between):
    read = {"name": "in", "operation": "read", "path": f"file://{folder}/{name}.csv", "batch_size": 100_000}
    write = {"name": "out", "operation": "write", "path": f"file://{folder}/out", "compression": "zstd"}
    return flowgen(
        folder,
        name,
        [{"generate": {"name": "once", "count": 1}}, {"object_store": read}, *between, {"object_store": write}],
    )


def write_orders(path, size):
    """Returns the number of rows."""
    pick = random.Random(0)
    block = "".join(
        f"{n},customer-{pick.randrange(50_000)},{pick.choice(['DE', 'FR', 'US', 'JP'])},SKU-{pick.randrange(9999):04},"
        f"{pick.randint(1, 9)},{pick.randrange(100, 99_999) / 100},{pick.choice(['true', 'false'])},"
        f'2026-01-{pick.randint(1, 28):02}T10:{pick.randrange(60):02}:00Z,"Flat {pick.randrange(999)}, Main Street"\n'
        for n in range(_ROWS_IN_A_BLOCK)
    ).encode()
    blocks = max(round(size / len(block)), 1)
    with path.open("wb") as file:
        file.write(b"number,customer,country,sku,quantity,price,paid,placed,address\n")
        for _ in range(blocks):
            file.write(block)
    return blocks * _ROWS_IN_A_BLOCK


def measure(contender, folder, rows):
    shutil.rmtree(folder / "out", ignore_errors=True)
    taken, output = run_to_end(contender, folder)
    numbers = pyarrow.dataset.dataset(folder / "out").to_batches(["number"])
    if sum(pyarrow.compute.sum(batch[0]).as_py() for batch in numbers) != rows * (_ROWS_IN_A_BLOCK - 1) // 2:
        raise AssertionError(f"{contender.name} did not write every row:\n{output}")
    return {"per_cpu_second": rows / taken["cpu_s"], "per_second": rows / taken["wall_s"], "peak_mb": taken["peak_mb"]}
