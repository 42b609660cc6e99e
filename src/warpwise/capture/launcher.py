"""The process of `warpwise profile`: it runs the program, and saves the run however the program ends."""

import atexit
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import suppress
from dataclasses import asdict
from pathlib import Path
from typing import NoReturn

from warpwise.capture.child import command_for
from warpwise.capture.host.stacks import Zone, hide_stack
from warpwise.capture.main_thread import ENDING_SIGNALS, signals_deferred
from warpwise.capture.plan import Plan
from warpwise.capture.program import Program
from warpwise.capture.run_folder import Rank, RunFolder
from warpwise.capture.session import Session
from warpwise.errors import WarpwiseError


def launch(program: Program, plan: Plan, folder: RunFolder, then: list[str]) -> NoReturn:
    """Becomes a fresh interpreter, so that the program gets this process, its signals and its exit status.

    `then` is the command that reports on the saved run, in a process that the program has not changed.
    """
    request = json.dumps([program.target, program.is_module, asdict(plan), str(folder.path), then])
    flags = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    become(command_for(record, request, *program.arguments, flags=flags))


def become(command: list[str]) -> NoReturn:
    _flush()
    if os.name != "posix":  # there, exec starts another process and ends this one
        sys.exit(subprocess.call(command))
    os.execv(command[0], command)


def record(request: str, *arguments: str) -> None:
    hide_stack(sys._getframe(), Zone.OURS)
    target, is_module, plan, path, then = json.loads(request)
    program = Program(target, list(arguments), is_module)
    program.prepare()
    _Supervisor(program, Plan(**plan), RunFolder(Path(path), Rank.of_this_process()), then)
    program.run()


def say(message: str) -> None:
    """Straight to the process's standard error, which the program may have replaced or closed."""
    with suppress(OSError):
        os.write(2, f"warpwise: {message}\n".encode(errors="backslashreplace"))


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):
            stream.flush()  # type: ignore[union-attr]


class _Supervisor:
    def __init__(self, program: Program, plan: Plan, folder: RunFolder, then: list[str]) -> None:
        self._plan, self._folder, self._then = plan, folder, then
        self._pid, self._directory, self._environment = os.getpid(), os.getcwd(), dict(os.environ)
        self._saved: bool | None = None  # None until saving begins
        self._concluding = False
        self._saving = threading.Lock()
        self._exit_now = os._exit
        self._session = Session(folder, plan, program.command, self._window_closed)
        # Registered first, so it runs last: after the program's threads and its own exit functions.
        atexit.register(self._conclude)
        os._exit = self._exit
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) == signal.SIG_DFL:
                signal.signal(number, self._on_signal)
        if hasattr(os, "register_at_fork"):
            os.register_at_fork(after_in_child=self._restore_signals)

    def _window_closed(self) -> None:
        self._save()
        if self._plan.stop:
            raise SystemExit(0)
        if self._saved:
            say(f"the recording is in {_shown(self._folder.path)}; the report follows when the program ends")

    def _save(self) -> None:
        with signals_deferred(), self._saving:
            if self._saved is None:
                self._saved = False
                try:
                    self._session.finish()
                    self._saved = True
                except WarpwiseError as error:
                    say(str(error))

    def _conclude(self) -> None:
        if os.getpid() != self._pid or self._concluding:
            return
        self._concluding = True
        _flush()
        try:
            self._save()
            if self._saved and self._folder.claim_report():
                self._report()
        except KeyboardInterrupt:
            say("interrupted before the report was written")
        if self._saved:
            usage = f" (usage: {self._session.sampler})" if self._session.sampler else ""
            say(f"saved {_shown(self._folder.trace if self._folder.rank else self._folder.path)}{usage}")
        else:
            with suppress(OSError):
                self._folder.path.rmdir()

    def _report(self) -> None:
        directory = self._directory if os.path.isdir(self._directory) else self._folder.path
        try:
            subprocess.call(self._then, cwd=directory, env=self._environment, stdin=subprocess.DEVNULL)
        except OSError as error:
            say(f"the report could not be made ({error}): run `warpwise report` on the saved run")
        finally:
            self._folder.release_report()

    def _exit(self, status: int) -> NoReturn:
        try:
            self._conclude()
        finally:
            self._exit_now(status)

    def _on_signal(self, number: int, _: object) -> None:
        self._restore_signals()
        try:
            self._conclude()
        finally:
            os.kill(os.getpid(), number)

    def _restore_signals(self) -> None:
        for number in ENDING_SIGNALS:
            if signal.getsignal(number) == self._on_signal:
                signal.signal(number, signal.SIG_DFL)


def _shown(path: Path) -> Path:
    with suppress(ValueError, OSError):
        return path.relative_to(Path.cwd())
    return path
