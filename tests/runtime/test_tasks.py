"""Spawned tasks, their futures, and scopes."""

import asyncio
import concurrent.futures
import os
import threading
import time
import traceback

import pytest

import warpwise as ww
from tests.runtime.helpers import PATIENCE, Crowd, eventually, occupy_worker, threads_named, two_cores


@pytest.fixture
def one_thread():
    ww.init(ww.Config(num_threads=1))


def fail(error):
    raise error


async def add_later(a, b):
    await asyncio.sleep(0)
    return a + b


def test_a_future_is_standard_and_carries_its_task():
    future = ww.spawn(dict, func=1, priority=2, on=3)
    assert isinstance(future, concurrent.futures.Future)
    assert future.result() == {"func": 1, "priority": 2, "on": 3}
    task = future.task
    assert (task.func, task.args, task.priority, task.is_async) == (dict, (), ww.TaskPriority.NORMAL, False)
    assert task.state is ww.TaskState.COMPLETED
    assert task.id != ww.spawn(dict).task.id


def test_a_task_goes_through_its_states(one_thread):
    release = occupy_worker()
    cancelled, failed = ww.spawn(print), ww.spawn(fail, KeyError(1))
    running = ww.spawn(lambda: running.task.state)
    assert cancelled.task.state is ww.TaskState.PENDING
    assert cancelled.cancel()
    with pytest.raises(TimeoutError):
        failed.result(0.01)
    release.set()
    assert (running.result(), type(failed.exception())) == (ww.TaskState.RUNNING, KeyError)
    assert (cancelled.task.state, failed.task.state) == (ww.TaskState.CANCELLED, ww.TaskState.FAILED)
    assert not concurrent.futures.wait([cancelled, failed], PATIENCE).not_done


@pytest.mark.parametrize("place", [None, "inline", "threads", "processes"])
def test_functions_and_coroutines_run_anywhere_and_can_be_awaited(place):
    async def add(a, b):
        await asyncio.sleep(0)
        return a + b

    async def main():
        spawner = ww.options(on=place)
        return await asyncio.gather(spawner.spawn(add, 1, b=2), spawner.spawn(os.getpid))

    total, pid = asyncio.run(main())
    assert (total, pid != os.getpid()) == (3, place == "processes")


def test_high_runs_first_and_a_level_keeps_its_order(one_thread):
    release, order = occupy_worker(), []
    for name in ["low 1", "normal 1", "high 1", "low 2", "high 2", "normal 2"]:
        ww.options(priority=name.split()[0]).spawn(order.append, name)
    release.set()
    ww.shutdown()
    assert order == ["high 1", "high 2", "normal 1", "normal 2", "low 1", "low 2"]


def test_a_full_queue_blocks_outsiders_but_never_workers():
    ww.init(ww.Config(num_threads=1, task_queue_size=2))
    release, futures = occupy_worker(), []
    submitter = threading.Thread(target=lambda: futures.extend(ww.spawn(abs, n) for n in range(3)))
    submitter.start()
    assert eventually(lambda: len(futures) == 2)
    submitter.join(0.1)
    assert len(futures) == 2
    release.set()
    submitter.join(PATIENCE)
    assert len(futures) == 3
    assert len(ww.spawn(lambda: [ww.spawn(abs, n) for n in range(50)]).result(PATIENCE)) == 50


def test_a_waiting_worker_runs_the_task_itself(one_thread):
    def fibonacci(n):
        return n if n < 2 else sum(f.result() for f in [ww.spawn(fibonacci, n - k) for k in (1, 2)])

    def twice():
        return threading.get_ident(), ww.spawn(threading.get_ident).result()

    assert ww.spawn(fibonacci, 12).result(PATIENCE) == 144
    assert len(set(ww.spawn(twice).result(PATIENCE))) == 1


def test_no_other_way_of_waiting_deadlocks_one_thread(one_thread):
    async def through_the_loop():
        return await ww.spawn(abs, -1)

    def waits():
        completed = concurrent.futures.as_completed([ww.spawn(abs, -1), ww.spawn(abs, -1)])
        with ww.scope() as s:
            scoped = s.spawn(abs, -1)
        results = [future.result() for future in (*completed, scoped, ww.spawn(through_the_loop))]
        return [*results, asyncio.run(through_the_loop())]

    assert ww.spawn(waits).result(PATIENCE) == [1] * 5


def test_blocking_the_loop_on_its_own_task_is_an_error_not_a_hang():
    async def blocks():
        return ww.spawn(add_later, 1, 2).result()

    with pytest.raises(ww.SchedulerError, match="await it"):
        ww.spawn(blocks).result(PATIENCE)


@pytest.mark.alone
def test_the_pool_grows_for_waiting_tasks_and_shrinks_to_min_workers():
    ww.init(two_cores(min_workers=2, max_workers=8, adaptive_interval_ms=10, cpu_threshold_percent=100))
    crowd, release = Crowd(), threading.Event()

    def waits():
        with crowd:
            release.wait(PATIENCE)

    for _ in range(20):
        ww.spawn(waits)
    assert eventually(lambda: crowd.peak >= 8)
    release.set()
    assert eventually(lambda: len(threads_named("warpwise-threads")) == 2)
    assert crowd.peak == 8


def test_a_scope_waits_for_tasks_that_its_tasks_spawn():
    done = []
    with ww.scope() as s:
        s.spawn(lambda: (time.sleep(0.02), s.spawn(lambda: (time.sleep(0.02), done.append(1)))))
        pid = s.options(on="processes", priority=ww.TaskPriority.HIGH).spawn(os.getpid)
    assert done == [1]
    assert pid.result(0) != os.getpid()
    with pytest.raises(ww.SchedulerError, match="has ended"):
        s.spawn(print)


def test_a_failing_scope_cancels_waits_and_loses_no_error():
    ww.init(ww.Config(num_threads=2))
    queued, all_spawned = [], threading.Event()

    def first():
        all_spawned.wait(PATIENCE)
        raise KeyError("first")

    def second():
        started.set()
        assert eventually(lambda: queued and queued[0].done())
        raise OSError("second")

    started = threading.Event()
    with pytest.raises(KeyError) as caught, ww.scope() as s:
        s.spawn(first)
        s.spawn(second)
        started.wait(PATIENCE)
        queued += [s.spawn(print) for _ in range(5)]
        all_spawned.set()
        queued[0].result()
    assert all(future.cancelled() for future in queued)
    assert [type(error) for error in caught.value.other_errors] == [OSError]
    assert "OSError: second" in "".join(traceback.format_exception(caught.value))


def test_an_error_in_the_block_still_waits_for_running_tasks():
    started = threading.Event()
    with pytest.raises(KeyError), ww.scope() as s:
        running = s.spawn(lambda: (started.set(), time.sleep(0.05)))
        started.wait(PATIENCE)
        raise KeyError
    assert running.task.state is ww.TaskState.COMPLETED


def test_join_raises_an_error_once_and_leaves_the_scope_open():
    with ww.scope() as s:
        s.spawn(fail, KeyError(1))
        with pytest.raises(KeyError):
            s.join()
        later = s.spawn(add_later, 1, 2)
    assert later.result(0) == 3


def test_a_task_cannot_wait_for_itself():
    with pytest.raises(ww.SchedulerError, match="its own scope"), ww.scope() as s:
        s.spawn(s.join)
    with pytest.raises(ww.SchedulerError, match="wait for itself"):
        ww.spawn(ww.shutdown).result(PATIENCE)
