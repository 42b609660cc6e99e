"""What Warpwise costs a program: importing it, and recording the quickstart."""

import statistics
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import OURS, Row

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
ROUNDS = 21

_IMPORT = "import time; start = time.perf_counter(); import {}; print(time.perf_counter() - start)"
# The first run of `main` compiles kernels and starts workers. The second is the work.
_QUICKSTART = """
import contextlib, io, runpy, sys, time
main = runpy.run_path(sys.argv[1])["main"]
with contextlib.redirect_stdout(io.StringIO()):
    main()
    start = time.perf_counter()
    main()
print(time.perf_counter() - start)
"""


def _medians(commands: dict[str, list[str]], folder: str) -> dict[str, float]:
    """Each command times itself in a fresh process, and prints that first. They take turns."""
    seconds: dict[str, list[float]] = {name: [] for name in commands}
    for _ in range(ROUNDS):
        for name, arguments in commands.items():
            done = subprocess.run([sys.executable, *arguments], cwd=folder, capture_output=True, check=True)
            seconds[name].append(float(done.stdout.split()[0]))
    return {name: statistics.median(times) for name, times in seconds.items()}


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        imports = {name: ["-c", _IMPORT.format(name)] for name in (OURS, "numpy")}
        yield Row("import", _medians(imports, folder), at_most=0.5)

        Path(folder, "timed.py").write_text(_QUICKSTART)
        script = ["timed.py", str(EXAMPLES / "quickstart.py")]
        runs = {OURS: ["-m", "warpwise", "profile", *script], "unrecorded": script}
        yield Row("the quickstart's work, recorded", _medians(runs, folder), at_most=1.1)
