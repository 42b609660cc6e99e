"""Prints each benchmark beside its peers: python -m benchmarks [SUITE ...]

A suite is a module `bench_NAME` with a generator `rows()`. Each runs in a process of its own, so that no
suite inherits another's threads, caches or memory.
"""

import argparse
import pkgutil
import subprocess
import sys
from importlib import import_module
from pathlib import Path

from benchmarks.harness import OURS, Row, Unavailable

FOLDER = Path(__file__).parent
SUITES = sorted(
    module.name.removeprefix("bench_")
    for module in pkgutil.iter_modules([str(FOLDER)])
    if module.name.startswith("bench_")
)


def show_figure(value: float, unit: str) -> str:
    if unit == "s" and value < 1:
        value, unit = (value * 1e3, "ms") if value >= 1e-3 else (value * 1e6, "µs")
    return f"{value:,.0f} {unit}" if value >= 100 else f"{value:.3g} {unit}"


def show_verdict(row: Row) -> str:
    outcome = {True: "met", False: "MISSED", None: "not judged"}[row.met]
    peer = " or ".join(row.against) or "the best peer"
    if row.limit is not None:
        return f"target at most {show_figure(row.limit, row.unit)}: {outcome}"
    if row.ratio is None:
        return "no peer"
    if row.faster_by is not None:
        return f"{1 / row.ratio:,.2f}x faster than {peer}, target {row.faster_by:,g}x: {outcome}"
    target = "" if row.at_most is None else f", target at most {row.at_most:g}x: {outcome}"
    return f"{row.ratio:.2f}x {peer}{target}"


def run_suite(name: str) -> None:
    print(f"\n== {name}", flush=True)
    try:
        for row in import_module(f"benchmarks.bench_{name}").rows():
            contenders = sorted(row.figures, key=lambda contender: contender != OURS)
            figures = ", ".join(f"{who} {show_figure(row.figures[who], row.unit)}" for who in contenders)
            print(f"{row.work}\n    {figures}\n    {show_verdict(row)}", flush=True)
    except Unavailable as reason:
        print(f"not run: {reason}")


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
    suites = parser.parse_args().suites or SUITES
    if unknown := set(suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    if len(suites) == 1:
        run_suite(suites[0])
        return 0
    runs = [subprocess.run([sys.executable, "-m", "benchmarks", name], cwd=FOLDER.parent) for name in suites]
    return int(any(run.returncode for run in runs))


if __name__ == "__main__":
    sys.exit(main())
