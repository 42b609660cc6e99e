"""Prints each benchmark beside its peers.

A suite is a module `bench_NAME` with a generator `rows()`. Each runs in a process of its own, so that no
suite inherits another's threads, caches or memory.
"""

import argparse
import multiprocessing
import pkgutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from benchmarks import results

SUITES = sorted(
    module.name.removeprefix("bench_")
    for module in pkgutil.iter_modules([str(Path(__file__).parent)])
    if module.name.startswith("bench_")
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of: {', '.join(SUITES)}")
    parser.add_argument("--publish", action="store_true", help="rewrite the figures in docs/performance.md")
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"no suite named {', '.join(sorted(unknown))}; there are {', '.join(SUITES)}")
    for name in arguments.suites or SUITES:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            rows = process.submit(results.run_suite, name).result()
        if arguments.publish and rows:
            results.publish(name, rows)


if __name__ == "__main__":
    main()
