"""The one table of operations: the front end types by it, dialects spell it and the manual lists it."""

from typing import Literal, NamedTuple

# How the operands' common type becomes the type that is computed in, and the result's:
#   same     as it is                        real   integers become floats
#   bits     integers and booleans only      test   as `real`, and the result is a boolean
#   compare  the result is a boolean         whole  as `real`; `math` gives an integer, NumPy a float
#   inner    made by the compiler alone, already typed
Rule = Literal["same", "real", "bits", "test", "compare", "whole", "inner"]


class Intrinsic(NamedTuple):
    name: str
    arity: int
    rule: Rule
    spellings: tuple[str, ...]  # the functions that mean it in Python
    c: str | None  # in the C family; None for those that `library` builds from the others


def _row(name: str, arity: int, rule: Rule, spellings: str = "", c: str | None = None) -> Intrinsic:
    return Intrinsic(name, arity, rule, tuple(spellings.split()), c)


def _libm(name: str, spellings: str, arity: int = 1, rule: Rule = "real") -> Intrinsic:
    return _row(name, arity, rule, spellings, f"{name}({', '.join(f'{{{n}}}' for n in range(arity))})")


_SAME_IN_BOTH = ("sqrt", "cbrt", "exp", "exp2", "expm1", "log", "log2", "log10", "log1p")
_TRIGONOMETRY = ("sin", "cos", "tan", "sinh", "cosh", "tanh")

_ROWS = (
    _row("add", 2, "same", "numpy.add", "({0} + {1})"),
    _row("sub", 2, "same", "numpy.subtract", "({0} - {1})"),
    _row("mul", 2, "same", "numpy.multiply", "({0} * {1})"),
    _row("div", 2, "real", "numpy.divide", "({0} / {1})"),
    _row("neg", 1, "same", "numpy.negative", "(-{0})"),
    _row("floordiv", 2, "same", "numpy.floor_divide"),
    _row("mod", 2, "same", "numpy.remainder"),
    _row("power", 2, "same", "pow numpy.power"),
    _row("bit_and", 2, "bits", "numpy.bitwise_and", "({0} & {1})"),
    _row("bit_or", 2, "bits", "numpy.bitwise_or", "({0} | {1})"),
    _row("bit_xor", 2, "bits", "numpy.bitwise_xor", "({0} ^ {1})"),
    _row("invert", 1, "bits", "numpy.invert", "(~{0})"),
    _row("left_shift", 2, "bits", "numpy.left_shift"),
    _row("right_shift", 2, "bits", "numpy.right_shift"),
    _row("lt", 2, "compare", "numpy.less", "({0} < {1})"),
    _row("le", 2, "compare", "numpy.less_equal", "({0} <= {1})"),
    _row("gt", 2, "compare", "numpy.greater", "({0} > {1})"),
    _row("ge", 2, "compare", "numpy.greater_equal", "({0} >= {1})"),
    _row("eq", 2, "compare", "numpy.equal", "({0} == {1})"),
    _row("ne", 2, "compare", "numpy.not_equal", "({0} != {1})"),
    _row("absolute", 1, "same", "abs numpy.abs"),
    _row("smaller", 2, "same", "min"),
    _row("larger", 2, "same", "max"),
    _row("minimum", 2, "same", "numpy.minimum"),
    _row("maximum", 2, "same", "numpy.maximum"),
    _row("fmin", 2, "same", "numpy.fmin"),
    _row("fmax", 2, "same", "numpy.fmax"),
    _row("sign", 1, "same", "numpy.sign"),
    _row("square", 1, "same", "numpy.square"),
    _row("gcd", 2, "bits", "math.gcd numpy.gcd"),
    _row("degrees", 1, "real", "math.degrees numpy.degrees numpy.rad2deg"),
    _row("radians", 1, "real", "math.radians numpy.radians numpy.deg2rad"),
    *(_libm(name, f"math.{name} numpy.{name}") for name in _SAME_IN_BOTH + _TRIGONOMETRY),
    *(_libm(f"a{name}", f"math.a{name} numpy.arc{name}") for name in _TRIGONOMETRY),
    _libm("atan2", "math.atan2 numpy.arctan2", 2),
    _libm("hypot", "math.hypot numpy.hypot", 2),
    _libm("copysign", "math.copysign numpy.copysign", 2),
    _libm("fmod", "math.fmod numpy.fmod", 2),
    _libm("pow", "math.pow", 2),
    _libm("fabs", "math.fabs numpy.fabs"),
    _libm("erf", "math.erf"),
    _libm("erfc", "math.erfc"),
    _libm("tgamma", "math.gamma"),
    _libm("lgamma", "math.lgamma"),
    _libm("floor", "math.floor numpy.floor", rule="whole"),
    _libm("ceil", "math.ceil numpy.ceil", rule="whole"),
    _libm("trunc", "math.trunc numpy.trunc", rule="whole"),
    _libm("rint", "round numpy.rint", rule="whole"),
    _libm("isnan", "math.isnan numpy.isnan", rule="test"),
    _libm("isinf", "math.isinf numpy.isinf", rule="test"),
    _libm("isfinite", "math.isfinite numpy.isfinite", rule="test"),
    _row("cast", 1, "inner", c="(({type}){0})"),  # never to a boolean: that is `ne`
    _row("select", 3, "inner", c="({0} ? {1} : {2})"),
    _row("and", 2, "inner", c="({0} && {1})"),
    _row("or", 2, "inner", c="({0} || {1})"),
    _row("not", 1, "inner", c="(!{0})"),
    _row("quotient", 2, "inner", c="({0} / {1})"),  # of integers, towards zero; never by 0 or -1
    _row("remainder", 2, "inner", c="({0} % {1})"),
    _row("shl", 2, "inner", c="({0} << {1})"),  # by less than the width
    _row("shr", 2, "inner", c="({0} >> {1})"),
    _row("wrap", 2, "inner"),  # an index and its extent; `passes.indices` resolves it
)

INTRINSICS = {row.name: row for row in _ROWS}
C_LIBRARY = tuple(row.name for row in _ROWS if row.c and row.c.startswith(row.name))
