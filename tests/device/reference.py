"""Random inputs, poisoned outputs, and references in float64."""

import numpy as np

TOLERANCE = {"float16": 2e-3, "float32": 1e-5, "float64": 1e-13}


def random(shape, dtype, seed=0):
    generator = np.random.default_rng(seed)
    if np.dtype(dtype).kind == "f":
        return generator.standard_normal(shape).astype(dtype)
    bounds = np.iinfo(dtype)
    return generator.integers(bounds.min, bounds.max, shape, dtype, endpoint=True)


def poison(shape, dtype):
    return np.full(shape, np.nan if np.dtype(dtype).kind == "f" else 113, dtype)


def softmax(rows):
    wide = rows.astype(np.float64)
    with np.errstate(invalid="ignore"):
        weights = np.exp(wide - wide.max(axis=-1, keepdims=True))
    return weights / weights.sum(axis=-1, keepdims=True)


def assert_softmax(actual, rows):
    floor = np.finfo(rows.dtype).smallest_normal
    np.testing.assert_allclose(actual, softmax(rows), rtol=TOLERANCE[rows.dtype.name], atol=floor)


def assert_sum(actual, terms):
    """Integers are exact, and wrap at 64 bits. Floats are as good as a pairwise sum."""
    if terms.dtype.kind != "f":
        assert type(actual) is int
        assert actual == terms.sum(dtype=np.uint64 if terms.dtype.kind == "u" else np.int64)
        return
    assert type(actual) is float
    rounding = np.finfo(np.promote_types(terms.dtype, np.float32)).eps
    exact = terms.astype(np.longdouble)
    assert abs(actual - exact.sum()) <= 4 * rounding * np.abs(exact).sum()
