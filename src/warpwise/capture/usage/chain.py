"""Starts the best sampler that works here. Each has a process of its own, so none can harm the program."""

import os
import shutil
import subprocess
import threading
from contextlib import suppress
from typing import NamedTuple

from warpwise.capture.child import command_for
from warpwise.capture.usage.server import NOTE, READY, serve
from warpwise.capture.usage.source import Unavailable

TITLES = {
    "cupti": "CUPTI PM sampling",
    "gpm": "NVML GPM",
    "nvml": "NVML utilisation",
    "cpu": "process CPU use",
}
GPU_KINDS = ("cupti", "gpm", "nvml")
START_TIMEOUT_S, FINISH_TIMEOUT_S = 20, 60
DEFAULT_INTERVAL_NS, MIN_INTERVAL_NS, SAMPLES_IN_WINDOW = 1_000_000, 100_000, 5000


class UsageLog(NamedTuple):
    sampler: str | None
    csv: str | None
    notes: list[str]


def has_nvidia_driver() -> bool:
    return os.path.exists("/dev/nvidiactl") or shutil.which("nvidia-smi") is not None


class Samplers:
    """Which device a program uses is known only at its end, so the CPU is sampled beside the GPU."""

    def __init__(self, cores: int) -> None:
        self._cpu = _Chain(("cpu",), os.getpid(), cores)
        self._gpu: _Chain | None = None
        self._window: tuple[int, int] | None = None

    def watch_gpu(self, ordinal: int, window_ns: float | None = None) -> None:
        """Starts afresh on this GPU, at an interval that suits a window of about this length."""
        if self._gpu is not None:
            self._gpu.abandon()
        if has_nvidia_driver():
            interval_ns = DEFAULT_INTERVAL_NS if window_ns is None else int(window_ns / SAMPLES_IN_WINDOW)
            self._gpu = _Chain(GPU_KINDS, ordinal, max(interval_ns, MIN_INTERVAL_NS))

    def stop(self, start_ns: int, end_ns: int) -> None:
        """Returns at once, and the samplers prepare their logs meanwhile. Only the first call counts."""
        if self._window is None:
            self._window = (start_ns, end_ns)
            for chain in filter(None, (self._cpu, self._gpu)):
                chain.stop(start_ns, end_ns)

    def log(self, used_cuda: bool) -> UsageLog:
        notes = []
        for chain in filter(None, (self._gpu if used_cuda else None, self._cpu)):
            log = chain.log()
            notes += log.notes
            if log.csv is not None:
                return log._replace(notes=notes)
        return UsageLog(None, None, notes)

    def close(self) -> None:
        for chain in filter(None, (self._cpu, self._gpu)):
            chain.abandon()


class _Chain:
    def __init__(self, kinds: tuple[str, ...], *numbers: int) -> None:
        self._notes: list[str] = []
        self._process: subprocess.Popen[str] | None = None
        for kind in kinds:
            self._title = TITLES[kind]
            try:
                self._start(kind, numbers)
                return
            except (Unavailable, OSError) as reason:
                self._notes.append(f"no {self._title}: {reason}")
                self.abandon()

    def _start(self, kind: str, numbers: tuple[int, ...]) -> None:
        self._process = process = subprocess.Popen(
            command_for(serve, kind, *map(str, numbers)),
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            errors="replace",
            start_new_session=True,  # Ctrl-C is for the program
        )
        assert process.stdout is not None
        limit = threading.Timer(START_TIMEOUT_S, process.kill)
        limit.start()
        try:
            answer = process.stdout.readline().strip()
        finally:
            limit.cancel()
            limit.join()
        if answer != READY:
            raise Unavailable(answer or f"its process ended at the start, with status {process.wait()}")

    def stop(self, start_ns: int, end_ns: int) -> None:
        if self._process is not None and self._process.stdin is not None:
            with suppress(OSError):  # it has died, which `log` reports
                os.write(self._process.stdin.fileno(), b"%d %d\n" % (start_ns, end_ns))

    def log(self) -> UsageLog:
        if self._process is None:
            return UsageLog(None, None, self._notes)
        try:
            lines = self._process.communicate(timeout=FINISH_TIMEOUT_S)[0].splitlines()
        except (subprocess.TimeoutExpired, OSError):
            return UsageLog(None, None, [*self._notes, f"no {self._title}: its process did not answer"])
        notes = self._notes + [line.removeprefix(NOTE) for line in lines if line.startswith(NOTE)]
        table = [line for line in lines if not line.startswith(NOTE)]
        if self._process.returncode or len(table) < 2:
            cause = f"its process ended with status {self._process.returncode}, and no samples"
            return UsageLog(None, None, [*notes, f"no {self._title}: {cause}"])
        return UsageLog(self._title, "\n".join(table) + "\n", notes)

    def abandon(self) -> None:
        """The end of its input lets a sampler give the counters back before it goes."""
        process, self._process = self._process, None
        if process is not None and process.stdin is not None:
            with suppress(OSError), process:
                process.stdin.close()
                try:
                    process.wait(timeout=2)
                except subprocess.TimeoutExpired:
                    process.kill()
