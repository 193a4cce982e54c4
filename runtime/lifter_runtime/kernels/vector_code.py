"""LLVM instructions on vectors of doubles, and the elementwise operations written in them.

No elementwise operation is reassociated or fused, so each rounds as NumPy's does, and ties, NaNs
and infinities fall the same way in both tiers. Transcendental functions may differ by about one
unit in the last place, and a sum may add its terms in another order.
"""

import math
import os
import struct
from collections.abc import Callable, Sequence

import numpy as np

from lifter_runtime import costs
from lifter_runtime.graph.kinds import Kind
from lifter_runtime.graph.nodes import Node
from lifter_runtime.graph.operations import (
    OPERATIONS,
    Operation,
    first_or_greater,
    first_or_less,
    root,
    scale,
    where,
)


class VectorCode:
    """The text of one function, an instruction at a time."""

    def __init__(self, lanes: int, declarations: set[str]) -> None:
        self.lanes, self.declarations = lanes, declarations
        self.vector, self.mask = f"<{lanes} x double>", f"<{lanes} x i1>"
        self.lines: list[str] = []

    def do(self, instruction: str) -> None:
        self.lines.append(instruction)

    def let(self, instruction: str) -> str:
        name = f"%v{len(self.lines)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def branch(self, test: str, then: str, otherwise: str) -> None:
        self.do(f"br i1 {self.let(test)}, label %{then}, label %{otherwise}")

    def constant(self, value: float) -> str:
        return f"splat (double 0x{struct.pack('>d', value).hex()})"

    def splat(self, scalar: str, kind: str = "double", lanes: int | None = None) -> str:
        lanes = lanes or self.lanes
        one = self.let(f"insertelement <1 x {kind}> poison, {kind} {scalar}, i64 0")
        picks = f"<{lanes} x i32> zeroinitializer"
        return self.let(f"shufflevector <1 x {kind}> {one}, <1 x {kind}> poison, {picks}")

    def intrinsic(self, result: str, name: str, *arguments: tuple[str, object]) -> str:
        types = ", ".join(kind for kind, _ in arguments)
        self.declarations.add(f"declare {result} @llvm.{name}({types})")
        call = f"call {result} @llvm.{name}({', '.join(f'{k} {v}' for k, v in arguments)})"
        if result == "void":
            self.do(call)
            return ""
        return self.let(call)

    def math(self, name: str, *operands: str) -> str:
        arguments = [(self.vector, operand) for operand in operands]
        return self.intrinsic(self.vector, f"{name}.v{self.lanes}f64", *arguments)

    def arithmetic(self, name: str, a: str, b: str) -> str:
        return self.let(f"{name} {self.vector} {a}, {b}")

    def compare(self, relation: str, a: str, b: str = "zeroinitializer") -> str:
        return self.let(f"fcmp {relation} {self.vector} {a}, {b}")

    def select(self, mask: str, a: str, b: str = "zeroinitializer") -> str:
        return self.let(f"select {self.mask} {mask}, {self.vector} {a}, {self.vector} {b}")

    def number(self, mask: str) -> str:
        return self.select(mask, self.constant(1))

    def logic(self, name: str, a: str, b: str) -> str:
        return self.let(f"{name} {self.mask} {a}, {b}")


def integers(values: Sequence[int], kind: str = "i32") -> str:
    return f"<{', '.join(f'{kind} {value}' for value in values)}>"


_LN2_HIGH, _LN2_LOW = 0.6931471803691238, 1.9082149292705877e-10  # n * high is exact
_TO_INTEGER = 1.5 * 2.0**52  # adding this leaves the nearest integer in the low bits


def _exp(code: VectorCode, a: str) -> str:
    """exp(a) = 2**n * exp(r), with |r| <= ln(2) / 2 and the Taylor series of exp(r)."""
    constant, whole = code.constant, f"<{code.lanes} x i64>"

    def fused(x: str, y: str, z: str) -> str:
        return code.math("fmuladd", x, y, z)

    for relation, limit in (("ogt", 710.0), ("olt", -746.0)):  # past these it is infinity or zero
        a = code.select(code.compare(relation, a, constant(limit)), constant(limit), a)
    shifted = fused(a, constant(1 / math.log(2)), constant(_TO_INTEGER))
    n = code.arithmetic("fsub", shifted, constant(_TO_INTEGER))
    r = fused(n, constant(-_LN2_LOW), fused(n, constant(-_LN2_HIGH), a))
    # Even and odd terms are two chains, which the processor runs side by side.
    square = code.arithmetic("fmul", r, r)
    even, odd = constant(1 / math.factorial(12)), constant(1 / math.factorial(13))
    for degree in range(10, 0, -2):
        even = fused(even, square, constant(1 / math.factorial(degree)))
        odd = fused(odd, square, constant(1 / math.factorial(degree + 1)))
    result = code.arithmetic("fadd", fused(fused(odd, r, even), square, r), constant(1))
    # 2**n goes in as two factors, so that overflow and subnormal results round as they should.
    half = fused(n, constant(0.5), constant(_TO_INTEGER + 1023))
    rest = code.arithmetic(
        "fsub", code.arithmetic("fsub", constant(_TO_INTEGER + 2046), half), constant(-_TO_INTEGER)
    )
    for biased in (half, code.arithmetic("fadd", rest, n)):
        bits = code.let(
            f"shl {whole} {code.let(f'bitcast {code.vector} {biased} to {whole}')}, splat (i64 52)"
        )
        result = code.arithmetic(
            "fmul", result, code.let(f"bitcast {whole} {bits} to {code.vector}")
        )
    return result


def _extreme(relation: str) -> Callable[..., str]:
    return lambda c, a, b: c.select(
        c.logic("or", c.compare(relation, a, b), c.compare("uno", a)), a, b
    )


def _sign(c: VectorCode, a: str) -> str:
    return c.select(c.compare("one", a), c.math("copysign", c.constant(1), a), a)


def _bound(method: Callable[..., str], name: str) -> Callable[..., str]:
    return lambda c, *operands: method(c, name, *operands)


def _comparison(c: VectorCode, relation: str, *operands: str) -> str:
    return c.number(c.compare(relation, *operands))


def _logical(c: VectorCode, name: str, a: str, b: str) -> str:
    return c.number(c.logic(name, c.compare("une", a), c.compare("une", b)))


_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv"}
_INTRINSICS = {"absolute": "fabs"} | {
    n: n for n in ("sqrt", "floor", "ceil", "trunc", "rint", "copysign")
}
_INTRINSICS |= {name: "pow" if name == "power" else name for name in costs.LIBM_SIZES}
_RELATIONS = {
    **{"less": "olt", "less_equal": "ole", "greater": "ogt", "greater_equal": "oge"},
    **{"equal": "oeq", "not_equal": "une", "logical_not": "oeq", "isnan": "uno"},
}
_BY_NAME: dict[str, Callable[..., str]] = {
    **{name: _bound(VectorCode.arithmetic, llvm) for name, llvm in _ARITHMETIC.items()},
    **{name: _bound(VectorCode.math, llvm) for name, llvm in _INTRINSICS.items()},
    **{name: _bound(_comparison, llvm) for name, llvm in _RELATIONS.items()},
    **{f"logical_{name}": _bound(_logical, name) for name in ("and", "or", "xor")},
    "negative": lambda c, a: c.let(f"fneg {c.vector} {a}"),
    "square": lambda c, a: c.arithmetic("fmul", a, a),
    "maximum": _extreme("ogt"),
    "minimum": _extreme("olt"),
    "sign": _sign,
    "exp": _exp,
}

EMITTERS: dict[Kind, Callable[..., str]] = {
    **{OPERATIONS[getattr(np, name)]: emit for name, emit in _BY_NAME.items()},
    first_or_greater: lambda c, a, b: c.select(c.compare("ogt", b, a), b, a),
    first_or_less: lambda c, a, b: c.select(c.compare("olt", b, a), b, a),
    root: _BY_NAME["sqrt"],
    scale: lambda c, a, b: c.select(c.compare("une", a), c.arithmetic("fmul", a, b)),
    where: lambda c, condition, a, b: c.select(c.compare("une", condition), a, b),
}


def is_native(node: Node) -> bool:
    if not isinstance(node.kind, Operation) or node.kind not in EMITTERS:
        return False
    limit = costs.LIBM_SIZES.get(node.kind.name)
    return limit is None or (os.name == "posix" and node.size <= limit)
