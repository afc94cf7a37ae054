"""Sets each case's estimates beside the true volume. Usage: summarise.py RESULTS"""

import csv
import math
import statistics
import sys
from pathlib import Path


def summarise(results: Path) -> None:
    estimates: dict[int, list[float]] = {}
    with (results / "tasks.csv").open(newline="") as sheet:
        for row in csv.DictReader(sheet):
            if row["state"] == "succeeded":
                printed = (results / f"{row['task']}.out").read_text()
                estimates.setdefault(int(row["dimensions"]), []).append(float(printed))
    print("dimensions estimate exact")
    for dimensions, values in estimates.items():
        exact = math.pi ** (dimensions / 2) / math.gamma(dimensions / 2 + 1)
        print(f"{dimensions:10} {statistics.mean(values):8.3f} {exact:5.3f}")


if __name__ == "__main__":
    summarise(Path(sys.argv[1]))
