import array
import math

import numpy as np
import pandas as pd
import pytest

import warpwise as ww
from tests.device.backends import open_gpu
from tests.device.reference import assert_sum, random
from warpwise.device.pipeline import DevicePipeline


def test_stages_fuse_into_one_kernel(gpu):
    x = random(100_003, "float32")
    y = np.abs(x) * np.float32(0.5) + 1
    stages = (
        ww.par_iter(gpu.create_buffer_from_slice(x)).gpu_map(lambda x: abs(x) * 0.5).gpu_map(lambda x: x + 1)
    )
    assert_sum(stages.filter(lambda y: y > 1.25).sum(), y[y > 1.25])
    assert gpu.get_stats().kernels_launched == 1


def test_every_ending(gpu):
    x = random((7, 1001), "int32") >> 8
    mapped = DevicePipeline(gpu.create_buffer_from_slice(x)).map(lambda x: x // 3)
    odd, expected = mapped.filter(lambda x: x % 2), (x // 3)[x // 3 % 2 == 1]
    np.testing.assert_array_equal(mapped.to_array(), x // 3, strict=True)
    np.testing.assert_array_equal(odd.to_array(), expected, strict=True)
    assert (odd.min(), odd.max(), odd.count()) == (expected.min(), expected.max(), len(expected))
    np.testing.assert_array_equal(mapped.map(lambda x: x > 0).to_array(), x // 3 > 0, strict=True)


def test_nan_wins_an_extreme_unless_it_is_filtered_out(gpu):
    x = random(5000, "float32")
    x[4000] = np.nan
    values = DevicePipeline(gpu.create_buffer_from_slice(x)).map(lambda x: -x)
    assert math.isnan(values.max())
    assert values.filter(lambda x: not math.isnan(x)).max() == -np.nanmin(x)


@pytest.mark.parametrize("source", [[], [1, 2]])
def test_nothing_kept(source):
    nothing = DevicePipeline(np.array(source, np.float32)).map(lambda x: x).filter(lambda x: x > 5)
    assert (nothing.sum(), nothing.min(), nothing.count(), nothing.to_array().tolist()) == (0, None, 0, [])


def test_a_stage_never_sees_what_a_filter_dropped():
    def steps_to_one(n):
        steps = 0
        while n != 1:
            n, steps = (3 * n + 1 if n % 2 else n // 2), steps + 1
        return steps

    pipeline = DevicePipeline(range(-5, 50)).map(lambda n: n).filter(lambda n: n > 0).map(steps_to_one)
    assert pipeline.sum() == sum(map(steps_to_one, range(1, 50)))


@pytest.mark.parametrize(
    "source",
    [range(10, -20, -7), [1, -2, 3], (0.5, 2), np.arange(9, dtype=">i4")[::2], np.arange(200, dtype="uint8")],
)
def test_sources_keep_their_arithmetic(source):
    expected = np.asarray(source) * 2
    np.testing.assert_array_equal(
        ww.par_iter(source).gpu_map(lambda x: x * 2).to_array(), expected, strict=True
    )


@pytest.mark.parametrize("source", [pd.Series([1, 2], dtype="float32"), array.array("f", [1, 2])])
def test_other_typed_sequences_keep_their_type(source):
    doubled = ww.par_iter(source).gpu_map(lambda x: x * 2).to_array()
    np.testing.assert_array_equal(doubled, np.float32([2, 4]), strict=True)


def test_integers_never_become_floats():
    assert ww.par_iter([]).gpu_map(lambda x: x & 1).collect() == []
    with pytest.raises(ww.GPUError, match="use `map`"):
        ww.par_iter([2**63 + 1, -1]).gpu_map(lambda x: x).collect()


def test_a_changed_constant_changes_the_result():
    def scaled(factor):
        return ww.par_iter(np.ones(4, np.float32)).gpu_map(lambda x: x * factor).sum()

    assert [scaled(factor) for factor in (2, 3, 2)] == [8, 12, 8]


def test_what_cannot_be_compiled_points_to_map():
    with pytest.raises(ww.KernelError, match="use `map`"):
        ww.par_iter([1, 2]).gpu_map(lambda x: str(x)).collect()
    with pytest.raises(ww.GPUError, match="use `map`"):
        DevicePipeline(["a"])
    assert DevicePipeline([1]).map(lambda x: x).filter(lambda x: str(x) == "1") is None


def test_an_array_larger_than_the_device_goes_through_in_pieces():
    x = np.arange(50_000, dtype=np.int32)
    with open_gpu("opencl", max_memory_bytes=100_000, multi_gpu=True) as gpu:
        thirds = DevicePipeline(x).map(lambda x: x + 1).filter(lambda x: x % 3 == 0)
        assert thirds.sum() == (x[2::3] + 1).sum()
        np.testing.assert_array_equal(thirds.to_array(), x[2::3] + 1)
        assert gpu.get_stats().kernels_launched > 4
        assert "opencl" in thirds.explain()
    assert gpu.get_active_device().name not in DevicePipeline(x).explain()
