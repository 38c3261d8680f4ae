"""Times the reading and writing of each batch format, for docs/files.md. Needs no Redis."""

import argparse
import gzip
import json
import random
import re
import time
from concurrent.futures import ProcessPoolExecutor
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

from tokenq.batch import Options, readers
from tokenq.batch.rendering import layout_for
from tokenq_schemas.results import Choice, Result, Usage

WRITTEN = ("out.jsonl", "out.csv", "out.parquet", "out.xlsx")
READ = ("in.jsonl", "in.jsonl.gz", "in.json", "out.csv", "in.parquet", "in.xlsx")


def make(folder, count):
    """Each row has an id, a prompt of 20 words, a postcode, a price and a date."""
    import pyarrow as pa
    import pyarrow.parquet as pq
    import xlsxwriter

    chance = random.Random(0)
    words = [f"w{number}" for number in range(10_000)]
    rows = [
        {
            "id": number,
            "prompt": " ".join(chance.choices(words, k=20)),
            "zip": f"{chance.randrange(10**5):05}",
            "price": chance.randrange(10**6) / 100,
            "day": date(2020, 1, 1) + timedelta(number % 2000),
        }
        for number in range(count)
    ]
    pq.write_table(pa.Table.from_pylist(rows), folder / "in.parquet")
    lines = [json.dumps(row, default=str) for row in rows]
    (folder / "in.json").write_text(f"[{','.join(lines)}]")
    (folder / "in.jsonl").write_text("\n".join(lines))
    (folder / "in.jsonl.gz").write_bytes(gzip.compress("\n".join(lines).encode(), 1))
    with xlsxwriter.Workbook(folder / "in.xlsx", {"default_date_format": "yyyy-mm-dd"}) as book:
        sheet = book.add_worksheet()  # with a table of shared strings, as Excel saves
        sheet.write_row(0, 0, rows[0])
        for number, row in enumerate(rows, 1):
            sheet.write_row(number, 0, row.values())


def read(path):
    with readers.read(path, Options()) as contents:
        assert not any(row.problem for row in contents.rows)


def write(path):
    """Reads in.parquet too."""
    choice = Choice(index=0, text="", token_ids=[1] * 20, finish_reason="stop")
    usage = Usage(prompt_tokens=20, completion_tokens=20, total_tokens=40, cached_tokens=0)
    result = Result.model_construct(choices=[choice], usage=usage, formatted=None, model="model")

    def lines(layout, rows):
        yield layout.header()
        for number, row in enumerate(rows, 1):
            layout.keep(row, number)
            choice.text = row.fields["prompt"][::-1]
            yield layout.render(row, result)

    with readers.read(path.with_name("in.parquet"), Options()) as contents:
        layout = layout_for(contents, path, Options())
        if layout.packing:
            layout.pack(lines(layout, contents.rows), path)
        else:
            with path.open("wb") as file:
                file.writelines(lines(layout, contents.rows))


def measure(step, path):
    began = time.monotonic()
    step(path)
    peak = re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]
    return f"{time.monotonic() - began:.1f} s, {int(peak) / 1024:.0f} MB"


def main():
    parser = argparse.ArgumentParser("python -m benchmarks.files", description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[100_000, 1_000_000])
    with ProcessPoolExecutor(1, max_tasks_per_child=1) as pool:  # a new process for each peak
        for count in parser.parse_args().rows:
            with TemporaryDirectory() as name:
                pool.submit(make, Path(name), count).result()
                for step, files in ((write, WRITTEN), (read, READ)):
                    for file in files:
                        figures = pool.submit(measure, step, Path(name, file)).result()
                        print(f"{count:,} rows, {step.__name__} {file}: {figures}", flush=True)


if __name__ == "__main__":
    main()
