"""The adaptive choice, and that a move to processes changes nothing but the speed."""

import logging
import os
import threading
import time
import warnings
import zlib
from collections import Counter

import numpy as np
import pytest

import warpwise as ww
from tests.runtime.helpers import PATIENCE, Crowd, burn, occupy_worker, two_cores

HERE = os.getpid()
LOG = []
SETTINGS = {"scale": 1}
COUNT = 0


def place_of(pipeline):
    return pipeline.explain().split(": ")[1].split(",")[0]


def test_tiny_items_stay_inline(runtime):
    tiny = ww.par_iter(range(200_000)).map(lambda x: x * x)
    assert "not run yet" in tiny.explain()
    assert tiny.sum() == sum(x * x for x in range(200_000))
    assert place_of(tiny) == "inline"
    assert runtime.scheduler.processes.pids() == []


def test_pure_python_moves_to_processes_and_no_item_runs_twice(tmp_path):
    def work(x):
        with open(tmp_path / "ran", "a") as file:
            file.write(f"{x}\n")
        return burn(5)

    heavy = ww.par_iter(range(100)).map(work)
    assert set(heavy.collect()) - {HERE}
    assert "processes, because it is pure Python" in heavy.explain()
    assert sorted(map(int, (tmp_path / "ran").read_text().split())) == list(range(100))


def test_a_few_long_items_run_in_parallel(tmp_path):
    def meet(x):
        """Holds the GIL until the other item has begun."""
        (tmp_path / str(x)).touch()
        deadline = time.monotonic() + PATIENCE
        while not (tmp_path / str(1 - x)).exists() and time.monotonic() < deadline:
            burn(20)
        return os.getpid()

    assert len(set(ww.par_iter([0, 1]).map(meet).collect())) == 2


@pytest.mark.parametrize("source", [list, iter])
def test_long_items_among_tiny_ones_run_in_parallel(source):
    barrier = threading.Barrier(2, timeout=PATIENCE)
    items = [False] * 3000 + [True] * 2 + [False] * 3000
    assert ww.par_iter(source(items)).map(lambda long: long and barrier.wait()).sum() == 1


def test_work_that_releases_the_gil_stays_on_threads():
    block = os.urandom(1 << 17)
    work = ww.par_iter(range(40)).map(lambda _: zlib.compress(block) and (os.getpid(), threading.get_ident()))
    pids, threads = map(set, zip(*work.collect(), strict=True))
    assert (pids, len(threads) > 1, place_of(work)) == ({HERE}, True, "threads")


@pytest.mark.parametrize(("max_workers", "least", "most"), [(None, 2, 2), (12, 6, 12)])
def test_waiting_work_gets_more_threads_up_to_max_workers(max_workers, least, most):
    ww.init(two_cores(max_workers=max_workers, cpu_threshold_percent=100))
    crowd = Crowd()
    sleeps = ww.par_iter([0.02] * 5 * most).map(crowd.nap)
    sleeps.collect()
    assert least <= crowd.peak <= most
    assert "threads, because it mostly waits" in sleeps.explain()


def test_machine_load_limits_growth_and_changes_no_result():
    ww.init(two_cores(cpu_threshold_percent=1e-6))
    crowd = Crowd()
    assert ww.par_iter(range(20)).map(lambda x: crowd.nap(0.005) or x).collect() == list(range(20))
    assert crowd.peak <= 2


def test_a_pipeline_goes_on_while_tasks_fill_the_pool():
    ww.init(ww.Config(num_threads=1))
    release = occupy_worker()
    assert ww.par_iter([0.005] * 4).map(time.sleep).count() == 4
    release.set()


def logs_in_a_global(x):
    LOG.append(x)
    return burn(2)


def counts_in_a_global(x):
    global COUNT
    COUNT += x > 100
    return burn(2)


class Meter:
    calls = 0

    def __call__(self, x):
        type(self).calls += x > 100
        return burn(2)


def test_a_write_to_a_closure_or_a_global_keeps_work_on_threads():
    seen = []
    LOG.clear()
    for function, written in [(lambda x: seen.append(x) or burn(2), seen), (logs_in_a_global, LOG)]:
        work = ww.par_iter(range(120)).map(function)
        assert set(work.collect()) == {HERE}
        assert sorted(written) == list(range(120))
        assert "threads, because it writes" in work.explain()


def test_a_write_that_shows_only_after_the_move_is_not_lost():
    global COUNT
    COUNT = Meter.calls = 0
    records, array = [{"n": n} for n in range(130)], np.zeros(20_000)

    def changes_late_items(record):
        burn(2)
        if record["n"] > 100:
            record["late"] = True

    def fills_late(x):
        burn(2)
        array[x] = x > 100

    ww.par_iter(records).map(changes_late_items).collect()
    for function in (counts_in_a_global, Meter(), fills_late):
        ww.par_iter(range(130)).map(function).collect()
    assert [COUNT, Meter.calls, array.sum(), sum("late" in record for record in records)] == [29] * 4


def scaled(x):
    return burn(2), x * SETTINGS["scale"]


def test_moved_work_sees_its_globals_as_they_are_now(monkeypatch):
    monkeypatch.setitem(SETTINGS, "scale", 3)
    pids, values = zip(*ww.par_iter(range(200)).map(scaled).collect(), strict=True)
    assert set(pids) - {HERE}
    assert list(values) == list(range(0, 600, 3))


def test_objects_keep_their_identity_across_a_move():
    class Node:
        pass

    nodes = [Node() for _ in range(200)]
    parents = {node: Node() for node in nodes}
    pids, *pairs = zip(*ww.par_iter(nodes).map(lambda n: (burn(2), n, parents[n])).collect(), strict=True)
    assert set(pids) - {HERE}
    assert pairs == [tuple(nodes), tuple(parents.values())]


def test_what_cannot_be_pickled_stays_on_threads():
    lock = threading.Lock()
    work = ww.par_iter(range(120)).map(lambda _: lock and burn(2))
    assert set(work.collect()) == {HERE}
    assert "threads, because it cannot be pickled" in work.explain()
    late = ww.par_iter(range(130)).map(lambda x: burn(2) and (threading.Lock() if x > 100 else x)).collect()
    assert Counter(map(type, late)) == {int: 101, type(lock): 29}


def test_moved_work_still_prints_logs_and_warns_here(capsys, caplog):
    def chatty(x):
        if x == 190:
            print("printed", x)
            logging.getLogger("chatty").info("logged %s", x)
            warnings.warn("warned", UserWarning, stacklevel=1)
        return burn(2)

    with caplog.at_level(logging.INFO), pytest.warns(UserWarning, match="warned"):
        assert ww.par_iter(range(200)).map(chatty).collect()[190] != HERE
    assert (capsys.readouterr().out, caplog.messages) == ("printed 190\n", ["logged 190"])


def test_for_each_shares_the_callers_memory_while_the_map_before_it_moves():
    seen = []
    ww.par_iter([2] * 200).map(burn).for_each(lambda pid: seen.append((pid, os.getpid())))
    mapped_in, ended_in = map(set, zip(*seen, strict=True))
    assert (len(seen), ended_in, bool(mapped_in - {HERE})) == (200, {HERE}, True)


def test_with_processes_off_pure_python_stays_here():
    ww.init(ww.Config())
    assert set(ww.par_iter([2] * 60).map(burn).collect()) == {HERE}
    with pytest.raises(ww.ConfigError, match="num_processes is 0"):
        ww.par_iter([1]).map(abs).on("processes").collect()
