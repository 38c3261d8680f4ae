from benchmarks import report, rows
from benchmarks.rows import Row, Run


def run_of(*measured):
    return Run(setting="A machine", seed=7, rows=measured)


def test_the_page_shows_the_latest_rows_of_each_benchmark(tmp_path):
    results, page = tmp_path / "results.json", tmp_path / "benchmarks.md"
    page.write_text(f"Before\n\n{report.BEGIN}\nan older table\n{report.END}\n\nAfter\n")
    rate = Row(
        label="Rate", unit="jobs/s", ours=[30, 40, 20], peer_name="A", peer=[10] * 3, target=2
    )
    cost = Row(label="Cost", unit="ms", ours=[2000], peer_name="B", peer=[1000], target=0.97)
    limit = Row(label="Limit", unit="bytes", ours=[170, 210, 180], target=200)
    rows.save(results, "first", run_of(Row(label="Replaced", unit="ms", ours=[1])))
    rows.save(results, "second", run_of(cost, limit))
    rows.save(results, "first", run_of(rate))

    report.write(rows.load(results), page)

    text = page.read_text()
    assert [line for line in text.splitlines() if line.startswith("| `")] == [
        "| `first` | Rate | A | 3.00x | 2.00x to 4.00x (3) | 30.0 jobs/s | 10.0 jobs/s"
        " | at least 2x | met |",
        "| `second` | Cost | B | 0.500x | one run | 2,000 ms | 1,000 ms"
        " | at least 0.97x | **missed** |",
        "| `second` | Limit |  |  | 170 to 210 (3) | 180 bytes |  | at most 200 | **missed** |",
    ]
    assert text.startswith(f"Before\n\n{report.BEGIN}\n")
    assert text.endswith(f"; seed 7.\n\n{report.END}\n\nAfter\n")
    assert "older" not in text
    assert (tmp_path / report.CHART).read_bytes().startswith(b"\x89PNG")
