"""The options that describe a usage log, which `report` and `query` share."""

from pathlib import Path
from typing import Annotated

from typer import Option

UsageLog = Annotated[Path | None, Option(metavar="FILE", help="A log of GPU usage.")]
UsageSteps = Annotated[
    int | None, Option(metavar="N", min=1, help="The log is of a separate run of this many steps.")
]
UsageInterval = Annotated[
    float | None,
    Option(metavar="MS", help="Milliseconds between samples, for a log with no times (dcgmi dmon)."),
]
