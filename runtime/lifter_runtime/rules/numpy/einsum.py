"""`np.einsum`, as a sequence of products of two arrays."""

from collections import Counter
from itertools import combinations
from math import prod
from typing import Any

import numpy as np

from lifter_runtime.rules.numpy.contraction import Factor, Labels, contract
from lifter_runtime.rules.operands import convert, unboxed
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import real, rule
from lifter_runtime.tracing.values.primitives import move


@rule(np.einsum)
def _einsum(
    *operands: Any, optimize: Any = False, dtype: Any = None, order: Any = "K", casting: Any = None
) -> Any:
    arrays, subscripts, output = _parse(operands)
    factors = [
        _factor(convert(a, dtype), labels) for a, labels in zip(arrays, subscripts, strict=True)
    ]
    broadcast = sorted({k for f in factors for k in f.labels if type(k) is int and k < 0})
    if output is None:
        counts = Counter(label for labels in subscripts for label in labels if label is not ...)
        output = [..., *sorted(label for label, count in counts.items() if count == 1)]
    labels = [k for label in output for k in (broadcast if label is ... else [label])]
    known = {label for factor in factors for label in factor.labels}
    if not set(broadcast) <= set(labels) <= known or len(set(labels)) < len(labels):
        raise ValueError("the output subscripts of einsum don't match those of its operands")
    while len(factors) > 1:
        i, j, kept = _cheapest_pair(factors, labels)
        joined = Factor(asarray(contract(factors[i], factors[j], kept)), kept)
        factors = [joined, *(f for k, f in enumerate(factors) if k not in (i, j))]
    return convert(unboxed(factors[0].summed_to(labels).arranged(labels)), dtype)


def _parse(operands: tuple[Any, ...]) -> tuple[Any, list[list[Any]], list[Any] | None]:
    """The arrays, their subscripts and those of the output, from either way to write them."""
    if not isinstance(operands[0], str):
        output = list(real(operands[-1])) if len(operands) % 2 else None
        return operands[:-1:2], [list(real(labels)) for labels in operands[1::2]], output
    inputs, arrow, result = operands[0].replace(" ", "").replace("...", ".").partition("->")
    *subscripts, last = [
        [... if letter == "." else letter for letter in term]
        for term in (*inputs.split(","), result)
    ]
    return operands[1:], subscripts, last if arrow else None


def _factor(operand: Any, subscripts: list[Any]) -> Factor:
    """Number the axes of an ellipsis from the last, and take the diagonal of repeated labels."""
    array = asarray(operand)
    broadcast = range(len(subscripts) - 1 - array.ndim, 0)
    labels = [k for label in subscripts for k in (broadcast if label is ... else [label])]
    if len(labels) != array.ndim:
        raise ValueError(f"einsum got {len(labels)} subscripts for an array of shape {array.shape}")
    distinct = list(dict.fromkeys(labels))
    if len(distinct) < len(labels):
        numbers = [distinct.index(label) for label in labels]
        array = move(lambda a: np.einsum(a, numbers, list(range(len(distinct)))), array)
    return Factor(array, distinct)


def _cheapest_pair(factors: list[Factor], output: Labels) -> tuple[int, int, Labels]:
    """The two factors with the smallest product, and the labels which that product keeps."""
    if len(factors) == 2:
        return 0, 1, output
    sizes: dict[Any, int] = {}
    for array, labels in factors:
        for label, size in zip(labels, array.shape, strict=True):
            sizes[label] = max(size, sizes.get(label, 0))
    choices = []
    for i, j in combinations(range(len(factors)), 2):
        needed = {*output, *(k for n, f in enumerate(factors) if n not in (i, j) for k in f.labels)}
        both = dict.fromkeys([*factors[i].labels, *factors[j].labels])
        kept = [label for label in both if label in needed]
        # Constants multiplied together would make a coefficient's zeros those of a matrix.
        is_constant = not (factors[i].array.__depends__() or factors[j].array.__depends__())
        choices.append((prod(sizes[label] for label in kept), is_constant, i, j, kept))
    return min(choices)[2:]
