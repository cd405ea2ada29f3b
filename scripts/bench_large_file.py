"""Time and peak memory of a dry run on a large file, which reads and splits every row."""

import argparse
import csv
import json
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

FORMATS = ("csv", "jsonl", "json", "parquet", "xlsx")
FILLER = "I ordered this a while ago and would like somebody to look into it as soon as you can"


def write_rows(path: Path, row_count: int) -> None:
    """Write rows of about 120 bytes, in the format of the extension."""
    rows = (
        {"text": f"Ticket {n}: {FILLER}, thanks.", "label": f"team {n % 12}"}
        for n in range(row_count)
    )
    if path.suffix == ".parquet":
        import pyarrow.parquet

        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(list(rows)), path)
    elif path.suffix == ".xlsx":
        import openpyxl

        workbook = openpyxl.Workbook(write_only=True)
        sheet = workbook.create_sheet()
        sheet.append(["text", "label"])
        for row in rows:
            sheet.append(list(row.values()))
        workbook.save(path)
    elif path.suffix == ".csv":
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, ["text", "label"])
            writer.writeheader()
            writer.writerows(rows)
    elif path.suffix == ".json":
        path.write_text(json.dumps(list(rows)))
    else:
        path.write_text("\n".join(map(json.dumps, rows)))


def measure_dry_run(path: Path) -> str:
    """Return the wall time, processor time and peak memory of a dry run on `path`."""
    task = ["task=file", f"task.path={path}", "task.input=text", "task.target=label"]
    command = [sys.executable, "-m", "acing_cli", *task, "dry_run=true"]
    start_time = time.perf_counter()
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"acing failed on {path.name}")
    return (
        f"{time.perf_counter() - start_time:5.1f} s  "
        f"{usage.ru_utime + usage.ru_stime:5.1f} s CPU  {usage.ru_maxrss / 2**20:.2f} GiB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("formats", nargs="*", default=FORMATS)
    parser.add_argument("--rows", type=int, default=1_000_000)
    options = parser.parse_args()
    for extension in options.formats:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, f"rows.{extension}")
            # In its own process, since a child's peak memory starts from its parent's.
            writer = multiprocessing.Process(target=write_rows, args=(path, options.rows))
            writer.start()
            writer.join()
            print(f"{extension:8}{measure_dry_run(path)}", flush=True)


if __name__ == "__main__":
    main()
