"""Usage queries on a loaded trace of a million events."""

import gzip
import json
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import warpwise as ww
from benchmarks.harness import OURS, Row, race

EVENTS = 1_000_000
LIMIT_MS = 50
SAMPLE_NS = 100_000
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
    """The GPT example, repeated until it has a million spans and kernels, and a log of all of it."""
    trace = json.loads(gzip.decompress((RUN / "trace.json.gz").read_bytes()))
    events = [event for event in trace.pop("traceEvents") if event["ph"] == "X" and event["cat"] != "Trace"]
    first = min(event["ts"] for event in events)
    period = max(event["ts"] + event["dur"] for event in events) - first + 100
    rounds = -(-EVENTS // len(events))
    with open(folder / "trace.json", "w") as file:
        file.write(json.dumps(trace)[:-1] + ', "traceEvents": [\n')
        for turn in range(rounds):
            moved = [_moved(event, turn * period, turn * 10**6) for event in events]
            file.write(",\n" * (turn > 0) + json.dumps(moved)[1:-1])
        file.write("]}")
    starts = (
        trace["baseTimeNanoseconds"]
        + int(first * 1000)
        + np.arange(0, int(rounds * period * 1000), SAMPLE_NS)
    )
    values = np.random.default_rng(0).random(len(starts))
    lines = (f"{start},{start + SAMPLE_NS},{value:.4f}" for start, value in zip(starts, values, strict=True))
    (folder / "usage.csv").write_text("\n".join(["start_ns,end_ns,sm_active", *lines]))
    return folder / "trace.json", folder / "usage.csv"


def _moved(event: dict[str, Any], microseconds: float, ids: int) -> dict[str, Any]:
    correlation = event.get("args", {}).get("correlation")
    args = {} if correlation is None else {"correlation": correlation + ids, "device": 0, "stream": 7}
    return {**event, "ts": round(event["ts"] + microseconds, 3), "args": args}
