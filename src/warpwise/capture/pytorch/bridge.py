"""Decides when PyTorch's profiler runs.

Nobody knows at the start whether a script will step an optimizer, so it is first recorded as a whole. Its
first step ends that, and the recording is kept in case the script is too short for the steps asked for.
"""

import os
import tempfile
import threading
import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import partial
from typing import Any, Protocol

from warpwise.capture.events import ANNOTATION, OPERATOR, Event
from warpwise.capture.main_thread import MainThreadCalls, signals_deferred
from warpwise.capture.plan import Plan
from warpwise.capture.pytorch.export import STEP_PREFIX, TorchTrace
from warpwise.capture.pytorch.patches import Patches
from warpwise.capture.pytorch.size import Size, readings
from warpwise.capture.pytorch.steps import StepWatch, in_backward, is_capturing_graph, synchronize, uses_cuda
from warpwise.capture.pytorch.window import STOPPING, ScriptsWindow, Window
from warpwise.capture.untraced import Untraced, run_untraced
from warpwise.telemetry.spans import span

PLAIN_PYTHON_SHARE = 0.3  # of the size limit, that may go on stretches without PyTorch outside the steps
STEPS_TIMED_AFTERWARDS = 3


class Listener(Protocol):
    def window_opens(self, expected_ns: float | None, gpu: int | None) -> None: ...

    def window_closes(self, start_ns: int, end_ns: int) -> None: ...

    def recording_is_complete(self) -> None: ...


class Bridge:
    def __init__(
        self, torch: Any, plan: Plan, listener: Listener, main_thread: MainThreadCalls, home: threading.Thread
    ) -> None:
        """`home` is the thread that will call `finish`."""
        self.notes: list[str] = []
        self.steps: list[Event] = []
        self.unprofiled_step_us: float | None = None
        self._torch, self._plan, self._listener, self._main_thread = torch, plan, listener, main_thread
        self._pid, self._home = os.getpid(), home
        self._patches, self._waiting = Patches(), Patches()
        self._lock, self._acting = threading.RLock(), False
        self._open: Window | None = None
        self._whole: Window | None = None
        self._stepped: Window | None = None
        self._scripts: ScriptsWindow | None = None
        self._watcher: threading.Thread | None = None
        self._cut: list[Window] = []
        self._failures: dict[object, str] = {}
        self._count = self._step_start_ns = 0
        self._timing: tuple[int, int] | None = None  # the step count and the time at which timing began
        self._idle = False  # whether the bridge has stood down for good
        self._guarded(self._attach)

    def finish(self, task_threads: Collection[int]) -> TorchTrace | None:
        """Undoes every hook. Returns the best recording, unless it has no operators."""
        self._guarded(self._stand_down)
        self._idle = True
        try:
            return self._export(task_threads)
        except Exception as error:
            self.steps = []
            self.notes.append(f"PyTorch's trace could not be saved (is the temporary folder full?): {error}")
            return None
        finally:
            self._patches.close()

    def may_stop(self) -> bool:
        return not (self._acting or in_backward(self._torch) or is_capturing_graph(self._torch))

    def _guarded(self, action: Callable[[], object]) -> None:
        """Whatever goes wrong here, the program goes on. A signal may arrive in the middle of an action."""
        if self._idle or os.getpid() != self._pid:
            return
        with self._lock:
            if self._idle or self._acting:
                return
            self._acting = True
            try:
                action()
            except Exception as error:
                self._idle = True
                with suppress(Exception):
                    self._stand_down()
                self.notes.append(f"PyTorch's profiler failed: {type(error).__name__}: {error}")
            finally:
                self._acting = False

    def _attach(self) -> None:
        torch = self._torch
        if torch.autograd._profiler_enabled() and Window.running is None:
            self._idle = True
            self.notes.append("PyTorch's profiler was running already, so its operators are not in this run")
            return
        self._give_way_to_the_script()
        if self._plan.by_steps:
            StepWatch(torch, self._patches, self._on_step)
        # Starting a profiler starts the GPU driver, and the script may yet set CUDA_VISIBLE_DEVICES or fork.
        if torch.backends.cuda.is_built() and not uses_cuda(torch) and torch.cuda.device_count():
            torch.cuda._lazy_call(partial(self._guarded, self._open_whole))
        else:
            self._open_whole()
        if self._open is None:
            self._wait_for_a_module()

    def _wait_for_a_module(self) -> None:
        def hook(*_: object) -> None:
            if not self._torch.compiler.is_compiling():
                self._guarded(self._open_whole)

        modules = self._torch.nn.modules.module
        self._waiting.callback(modules.register_module_forward_pre_hook(hook).remove)
        self._waiting.put(modules, "_has_any_global_hook", lambda: False)  # or torch.compile warns of ours

    def _open_whole(self) -> None:
        if threading.current_thread() is self._home and not in_backward(self._torch):
            self._waiting.close()
            if self._open is None and not self._count:
                self._whole = self._start(with_memory=False)  # a forked child could not mute that

    def _start(self, with_memory: bool) -> Window:
        self._main_thread.open()
        self._open = window = Window(self._torch, with_memory)
        self._watcher = threading.Thread(
            target=run_untraced, args=(self._watch_size, window), name="warpwise-size"
        )
        self._watcher.daemon = True
        self._watcher.start()
        self._step_start_ns = time.time_ns()
        return window

    def _stop(self) -> None:
        """Does nothing on a thread other than the one that started the profiler."""
        window = self._open
        if window is not None and window.thread is threading.current_thread():
            with signals_deferred():
                self._open = None
                try:
                    window.stop()
                except RuntimeError as error:  # as in PyTorch 2.4 after torch.compile; a later one works
                    self._failures[window] = f"PyTorch's profiler failed to stop: {error}"
            if self._watcher is not None:
                self._watcher.join()

    def _stand_down(self) -> None:
        self._waiting.close()
        self._stop()
        if self._open is not None:
            self.notes.append("PyTorch's profiler was left running by another thread, so its trace is lost")
        self._open = None
        self._idle = True

    def _watch_size(self, window: Window) -> None:
        size, limit = Size(), self._plan.max_events
        cut = partial(self._guarded, partial(self._cut_short, window))
        for reading in readings(lambda: bool(Untraced.under_way)):
            if self._open is not window or self._idle:
                return
            if reading is not None:
                size.add(reading)
            no_use = window is not self._stepped and size.python_events > limit * PLAIN_PYTHON_SHARE
            unwanted = window is self._whole and self._count > 0 and self._plan.skip > 0
            if size.events > limit or no_use or unwanted:
                self._main_thread.ask(cut)

    def _cut_short(self, window: Window) -> None:
        if self._open is not window or window.thread is not threading.current_thread():
            return
        if in_backward(self._torch) or is_capturing_graph(self._torch):
            return  # the watcher asks again
        self._cut.append(window)
        with span(STOPPING):
            self._stop()
            is_first = not self._count and len(self._cut) == 1
            if is_first and (window in self._failures or not window.called_modules()):
                self._wait_for_a_module()

    def _give_way_to_the_script(self) -> None:
        """A process can run one profiler. If the script starts its own, that one's trace is used."""

        def giving_way(start: Callable[..., Any]) -> Callable[..., Any]:
            def start_theirs(*args: Any) -> Any:
                self._guarded(self._follow_the_script)
                return start(*args)

            return start_theirs

        module = self._torch.autograd.profiler
        for owner, name in (
            (module.profile, "_prepare_trace"),
            (module.emit_nvtx, "__enter__"),
            (module.emit_itt, "__enter__"),
        ):
            self._patches.put(owner, name, giving_way(getattr(owner, name)))

    def _follow_the_script(self) -> None:
        self._stand_down()
        self._scripts = ScriptsWindow(self._torch, self._patches)

    def _on_step(self, count: int) -> None:
        was_idle = self._idle
        self._guarded(partial(self._step_ended, count))
        if self._idle and not was_idle and self._stepped is not None:
            self._listener.recording_is_complete()

    def _step_ended(self, count: int) -> None:
        self._count, skip = count, self._plan.skip
        if count == 1:
            self._waiting.close()
            if skip == 0:
                self._stepped = self._open
            else:
                self._stop()
        if self._stepped is None:
            self._warm_up(count)
        elif self._open is not None:
            self._record_step(self._open)
        else:
            self._time_afterwards()

    def _warm_up(self, count: int) -> None:
        """The later half of the warm-up is timed, with the GPU drained at its two ends only."""
        if count == max(self._plan.skip // 2, 1):
            self._time_steps()
        if count >= self._plan.skip and self._open is None:
            self._time_steps()
            step_us = self.unprofiled_step_us
            gpu = self._torch.cuda.current_device() if uses_cuda(self._torch) else None
            self._listener.window_opens(step_us and 1500 * step_us * self._plan.steps, gpu)
            # The CPU's allocator knows only what came after the start, and complains of the rest.
            self._stepped = self._start(with_memory=gpu is not None)

    def _time_steps(self) -> None:
        synchronize(self._torch)
        now = time.perf_counter_ns()
        if self._timing is None:
            self._timing = (self._count, now)
        elif self._count > self._timing[0]:
            self.unprofiled_step_us = (now - self._timing[1]) / (self._count - self._timing[0]) / 1000

    def _record_step(self, window: Window) -> None:
        last = len(self.steps) + 1 == self._plan.steps
        if last:
            synchronize(self._torch)
        self._add_step(time.time_ns())
        if last:
            self._listener.window_closes(window.start_ns, time.time_ns())
            self._stop()
            self._timing = None
            self._time_afterwards()

    def _add_step(self, end_ns: int) -> None:
        name, tid = f"{STEP_PREFIX}{self._count - 1}", threading.get_native_id()
        self.steps.append(Event(ANNOTATION, name, self._pid, tid, self._step_start_ns, end_ns))
        self._step_start_ns = end_ns

    def _time_afterwards(self) -> None:
        """With little or no warm-up, steps after the window give the time without the profiler."""
        assert self._stepped is not None
        if self.unprofiled_step_us is not None or self._plan.stop or self._stepped in self._cut:
            self._stand_down()
        elif self._timing is None:
            self._time_steps()
        else:
            self._time_steps()
            if self._count < self._timing[0] + STEPS_TIMED_AFTERWARDS:
                self.unprofiled_step_us = None

    def _export(self, task_threads: Collection[int]) -> TorchTrace | None:
        window = self._choose()
        if window is None or window.end_ns is None:
            self.steps = []
            self.notes += [self._failures[window]] if window in self._failures else []
            return None
        trace = TorchTrace(
            window.start_ns,
            window.end_ns,
            window.module_paths(),
            window is not self._whole or bool(self.steps),
        )
        with tempfile.TemporaryDirectory(prefix="warpwise-") as folder:
            window.export(path := os.path.join(folder, "trace.json"))
            trace.read(path, window.renames, task_threads, own_steps=bool(self.steps))
        if OPERATOR not in trace.categories and not trace.has_device_work:
            return None
        if window in self._cut:
            self.notes.append(
                f"PyTorch was recorded for {(window.end_ns - window.start_ns) / 1e9:.2g} s, until its trace "
                "was full: raise --max-events, or choose a part with --delay and --seconds"
            )
        if uses_cuda(self._torch) and not trace.has_device_work:
            self.notes.append(
                "PyTorch's profiler saw no work on the GPU; KINETO_LOG_LEVEL=2 shows its warnings"
            )
        return trace

    def _choose(self) -> Window | ScriptsWindow | None:
        if self._scripts is not None and self._scripts.end_ns and len(self.steps) < self._plan.steps:
            self.steps = []
            self.notes.append("the script runs torch.profiler itself, so this is its last recording")
            return self._scripts
        if self.steps or self._stepped in self._cut:
            if len(self.steps) < self._plan.steps:
                self.notes.append(f"{len(self.steps)} of {self._plan.steps} steps were recorded whole")
            return self._stepped
        if self._count:
            self.notes.append(
                f"the script ended after {self._count} of {self._plan.skip} warm-up steps and no other, so "
                "PyTorch was recorded up to the end of the first: lower --skip"
            )
        return self._whole
