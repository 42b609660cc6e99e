"""Usage queries on a loaded trace of a million events."""

import gzip
import json
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import warpwise as ww
from benchmarks.harness import OURS, Row, race

EVENTS = 1_000_000
LIMIT_MS = 50
RUN = Path(__file__).resolve().parents[1] / "examples" / "h100-gpt"


def rows() -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder:
        query = ww.Query(*_repeated_run(Path(folder)))
    questions = {
        "a module class": partial(query.query_module, "Linear"),
        "a phase": query.query_backward,
        "a function": partial(query.query, "train_step", "RangeUsage"),
        "every operator, by a fuzzy name": partial(query.query, "aten::", name_query_type="FuzzyName"),
        "nearly every span, by a fuzzy name": partial(query.query, "e", name_query_type="FuzzyName"),
    }
    for subject, ask in questions.items():
        with warnings.catch_warnings(action="ignore"):
            seconds = race({OURS: ask})[OURS]
        yield Row(f"query {subject}, on a million events", {OURS: seconds * 1e3}, unit="ms", limit=LIMIT_MS)


def _repeated_run(folder: Path) -> tuple[Path, Path]:
    """The GPT example, repeated until it has a million spans and kernels, with its log."""
    trace = json.loads(gzip.decompress((RUN / "trace.json.gz").read_bytes()))
    events = [event for event in trace.pop("traceEvents") if event["ph"] == "X" and event["cat"] != "Trace"]
    first = int(min(event["ts"] for event in events))
    period = int(max(event["ts"] + event["dur"] for event in events)) - first + 100
    rounds = -(-EVENTS // len(events))
    with open(folder / "trace.json", "w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": [\n')
        for turn in range(rounds):
            moved = [_moved(event, turn * period, turn * 10**6) for event in events]
            file.write(",\n" * (turn > 0) + json.dumps(moved)[1:-1])
        file.write("]}")
    first_ns = trace["baseTimeNanoseconds"] + first * 1000
    (folder / "usage.csv").write_text(_repeated_log(first_ns, period * 1000, rounds))
    return folder / "trace.json", folder / "usage.csv"


def _repeated_log(first_ns: int, period_ns: int, rounds: int) -> str:
    header, *lines = (RUN / "usage.csv").read_text().splitlines()
    samples = [(int(start), int(end), rest) for start, end, rest in (line.split(",", 2) for line in lines)]
    moved = (
        f"{start + shift},{end + shift},{rest}"
        for shift in range(0, rounds * period_ns, period_ns)
        for start, end, rest in samples
        if first_ns <= start < first_ns + period_ns
    )
    return "\n".join([header, *moved])


def _moved(event: dict[str, Any], microseconds: float, ids: int) -> dict[str, Any]:
    correlation = event.get("args", {}).get("correlation")
    args = {} if correlation is None else {"correlation": correlation + ids, "device": 0, "stream": 7}
    return {**event, "ts": round(event["ts"] + microseconds, 3), "args": args}
