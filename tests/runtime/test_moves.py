"""A move to processes that the user did not ask for changes nothing but the speed."""

import functools
import importlib
import logging
import os
import re
import sys
import threading
import warnings
from collections import Counter

import numpy as np
import pytest

import warpwise as ww
from tests.runtime.helpers import burn

pytestmark = pytest.mark.usefixtures("warm_workers")

HERE = os.getpid()
LOG = []
SETTINGS = {"scale": 1}
COUNT = 0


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


def test_a_write_to_a_closure_or_a_global_keeps_work_here():
    seen = []
    LOG.clear()
    for function, written in [(lambda x: seen.append(x) or burn(2), seen), (logs_in_a_global, LOG)]:
        work = ww.par_iter(range(120)).map(function)
        assert set(work.collect()) == {HERE}
        assert sorted(written) == list(range(120))
        assert "it writes to its items" in work.explain()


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


def test_what_cannot_be_pickled_stays_here():
    lock = threading.Lock()
    work = ww.par_iter(range(120)).map(lambda _: lock and burn(2))
    assert set(work.collect()) == {HERE}
    assert "it cannot be pickled" in work.explain()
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


LIBRARY = """
import threading
SCALE, SEEN, MISSING, LOCK = 1, [], object(), threading.Lock()

class Unit:
    offset = 0
    def convert(self, x, default=MISSING):
        with LOCK:
            return x * SCALE + self.offset if default is MISSING else None

def note(x):
    if x > 100:
        SEEN.append(x)
"""


@pytest.fixture
def library(tmp_path, monkeypatch):
    """A module of the user's, which workers import for themselves."""
    (tmp_path / "users_library.py").write_text(LIBRARY)
    monkeypatch.syspath_prepend(tmp_path)
    yield importlib.import_module("users_library")
    del sys.modules["users_library"]


def test_moved_work_sees_what_was_set_in_imported_modules_and_classes(library):
    library.SCALE, library.Unit.offset = 3, 5
    work = ww.par_iter(range(200)).map(lambda x: (burn(2), library.Unit().convert(x)))
    pids, values = zip(*work.collect(), strict=True)
    assert set(pids) - {HERE}
    assert list(values) == list(range(5, 605, 3))


def test_a_write_through_an_imported_module_is_not_lost(library):
    ww.par_iter(range(130)).map(lambda x: burn(2) and library.note(x)).collect()
    assert sorted(library.SEEN) == list(range(101, 130))


def test_work_that_looks_globals_up_by_name_stays_here():
    work = ww.par_iter(range(100)).map(lambda _: burn(2) and globals()["HERE"] + eval("HERE"))
    assert set(work.collect()) == {2 * HERE}


def test_memoized_functions_and_properties_move():
    @functools.cache
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    class Term:
        @functools.cached_property
        def value(self):
            return fibonacci(80)

    pids, values = zip(*ww.par_iter(range(200)).map(lambda _: (burn(2), Term().value)), strict=True)
    assert set(pids) - {HERE}
    assert set(values) == {23416728348467685}


def test_two_objects_that_are_one_in_the_worker_leave_results_intact():
    first = re.compile("a")
    re.purge()
    patterns = first, re.compile("a")  # the worker's cache makes them one

    def work(x):
        fresh = [x]
        return burn(2), patterns[0].pattern, fresh, fresh

    results = ww.par_iter(range(200)).map(work).collect()
    assert results[-1][0] != HERE
    assert [result[1:] for result in results] == [("a", [x], [x]) for x in range(200)]


def test_work_whose_results_cost_more_to_send_than_to_make_comes_back():
    class Bulky:
        def __reduce__(self):
            return burn, (5,)

    work = ww.par_iter(range(400)).map(lambda _: burn(1) and Bulky())
    assert type(work.collect()[-1]) is Bulky
    assert "longer to send" in work.explain()
