"""`warpwise ncu`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option


def command(
    file: Annotated[
        Path, typer.Argument(help="A .ncu-rep file, or the output of `ncu --csv`; may be compressed.")
    ],
    name: Annotated[
        str | None,
        Option(
            "--name",
            "--kernel",
            "-k",
            metavar="TEXT",
            help="Only kernels with this in their name; a|b is either.",
        ),
    ] = None,
    nvtx: Annotated[
        str | None,
        Option(metavar="RANGE", help="Only kernels in this NVTX range; outer/inner is a nested one."),
    ] = None,
    everything: Annotated[bool, Option("--all", help="Show every kernel, and not only the longest.")] = False,
    as_json: Annotated[bool, Option("--json", help="Print every launch, as one JSON object.")] = False,
) -> None:
    """Say what bounds each kernel of a Nsight Compute report, and what to fix first."""
    from warpwise.ncu.diagnosis import diagnose_file
    from warpwise.report.files import print_json
    from warpwise.report.ncu_view import show_diagnosis

    report = diagnose_file(file, name, nvtx)
    if as_json:
        print_json(report.to_dict())
    else:
        show_diagnosis(report, everything)
