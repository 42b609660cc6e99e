import os
import shutil
import tempfile

import pytest

from tests.support import NO_CORPUS


def pytest_configure(config):
    # Tests neither read nor fill the user's kernel cache.
    if "WARPWISE_CACHE_DIR" not in os.environ:
        folder = os.environ["WARPWISE_CACHE_DIR"] = tempfile.mkdtemp(prefix="warpwise-cache-")
        config.add_cleanup(lambda: shutil.rmtree(folder, ignore_errors=True))


def pytest_make_parametrize_id(val, argname):
    # Bytes may hold the time, as gzip's do, and parallel workers must agree on every test's name.
    return argname if isinstance(val, bytes) else None


def _forbid_skip(report, needs_gpu):
    """Under WARPWISE_NO_SKIPS, only a missing GPU or corpus excuses a test."""
    if report.skipped and os.environ.get("WARPWISE_NO_SKIPS") and not needs_gpu:
        reason = str(report.longrepr)
        if NO_CORPUS not in reason:
            report.outcome = "failed"
            report.longrepr = f"this test must run here, and was skipped: {reason}"
    return report


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    return _forbid_skip((yield), needs_gpu=item.get_closest_marker("gpu") is not None)


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return _forbid_skip((yield), needs_gpu=False)
