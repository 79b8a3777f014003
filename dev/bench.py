"""Measure DVLAW through real processes, and print the rows from which docs/speed.md is taken. Linux only.

dev/bench.py [GROUP...] runs these groups, or with none named, all but `growth`. Each group's time goes to stderr.
"""

import gc
import os
import sys
import time

from benchmark import bench_due, bench_features, bench_running
from benchmark.bench_rig import Rig, Row
from support.harness import CLEAN_ENV

GROUPS = {
    "due": bench_due.punctuality,
    "proof": bench_due.proof,
    "late": bench_due.lateness,
    "hard": bench_due.hard_articles,
    "changes": bench_due.large_changes,
    "busy": bench_due.busy_site,
    "taps": bench_running.taps,
    "look": bench_features.first_look,
    "articles": bench_features.articles,
    "plan": bench_features.plan,
    "texts": bench_features.texts_and_films,
    "typing": bench_features.typing,
    "list": bench_running.listing,
    "idle": bench_running.idle,
    "blobless": bench_running.blobless,
    "growth": bench_running.growth,
}


def figure(value: float, unit: str) -> str:
    return f"{value:,.0f} {unit}".strip() if value >= 100 else f"{value:.3g} {unit}".strip()


def table_line(row: Row) -> str:
    """With nothing to compare with, the target is a limit in the row's own unit."""
    if row.against is None:
        judged, against, ratio, unit = row.ours, "", "", row.unit
    else:
        judged = row.ours / row.against
        against, ratio, unit = figure(row.against, row.unit), f"{judged:.2f}", ""
    verdict = f"{figure(row.target, unit)}: {'met' if judged <= row.target else '**missed**'}" if row.target else ""
    return f"| {row.what} | {figure(row.ours, row.unit)} | {against} | {ratio} | {verdict} |"


def main(names: list[str]) -> None:
    if not GROUPS.keys() >= set(names):
        sys.exit(f"{__doc__}\nThe groups are: {', '.join(GROUPS)}")
    os.environ.update(CLEAN_ENV)
    gc.disable()  # a pause in this process would be charged to whichever side was being timed
    print("| What | DVLAW | Against | Ratio | Target |\n| --- | --- | --- | --- | --- |", flush=True)
    for name in names or [name for name in GROUPS if name != "growth"]:
        start = time.monotonic()
        with Rig() as rig:
            for row in GROUPS[name](rig):
                print(table_line(row), flush=True)
        gc.collect()
        print(f"{name} took {time.monotonic() - start:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    main(sys.argv[1:])
