"""Where pandas keeps its numbers, and how it aligns them."""

import operator
from collections.abc import Callable
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import typing as helpers
from pandas.api.extensions import ExtensionArray

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.labelled.arithmetic import aligned
from lifter_runtime.rules.labelled.objects import (
    Labelled,
    arrays_of,
    labelled,
    labels_of,
    register,
    replaced,
    tagged,
    untagged,
    wrapped,
)
from lifter_runtime.rules.labelled.tags import decode, has_tags
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import OBJECT_RULES, ObjectRules, refuse

TABLES = (pd.Series, pd.DataFrame)
COLUMNS = (pd.Series, pd.Index, ExtensionArray)
GROUPS = (helpers.SeriesGroupBy, helpers.DataFrameGroupBy, helpers.Resampler)
WINDOWS = (helpers.Rolling, helpers.Expanding, helpers.ExponentialMovingWindow, helpers.Window)
INDEXERS = tuple(type(getattr(pd.Series([0.0]), name)) for name in ("loc", "iloc", "at", "iat"))


def _may_have_tags(dtype: Any) -> bool:
    return dtype.kind in "fc" or dtype == np.dtype(object)


def numbers(target: Any) -> Array:
    """The object as an array of NumPy's own numbers, tags and all."""
    array = np.asarray(target)
    if array.dtype == object:
        array = np.where(pd.isna(array), np.nan, array)
        array = np.array(array.tolist()).reshape(array.shape)
    if array.dtype.kind not in "biufc":
        refuse(
            f"{array.dtype} values met a value that depends on x",
            "Select the numeric columns, and turn times into numbers, as with .dt.total_seconds()",
        )
    return array


def _arrays_of_column(target: Any) -> list[Array]:
    is_numbers = _may_have_tags(target.dtype) and not isinstance(target, pd.MultiIndex)
    return [np.asarray(target)] if is_numbers else []


@arrays_of.register
def _arrays_of_frame(target: pd.DataFrame) -> list[Array]:
    dtypes = target.dtypes.to_numpy()
    kinds = [dtype for dtype in set(dtypes) if _may_have_tags(dtype)]
    if len(set(dtypes)) == 1:
        return [target.to_numpy()] if kinds else []
    return [target.iloc[:, [d == kind for d in dtypes]].to_numpy() for kind in kinds]


def _labels_of_table(target: Any) -> list[Array]:
    levels = [level for axis in target.axes for level in getattr(axis, "levels", [axis])]
    return [np.asarray(level) for level in levels if level.dtype.kind == "f"]


def like(target: Any, array: Any) -> Any:
    """An object with the labels of the target, and these numbers."""
    if isinstance(target, pd.DataFrame):
        return pd.DataFrame(array, target.index, target.columns)
    if isinstance(target, pd.Series):
        return pd.Series(array, target.index, name=target.name)
    is_truth = array.dtype == bool
    return (
        pd.Index(array, name=target.name)
        if isinstance(target, pd.Index) and not is_truth
        else array
    )


def _replaced_in_column(target: Any, function: Callable[[Array], Array]) -> Any:
    array = np.asarray(target)
    return like(target, function(array)) if has_tags(array) else target


@replaced.register
def _replaced_in_frame(target: pd.DataFrame, function: Callable[[Array], Array]) -> Any:
    if len(set(target.dtypes)) == 1:
        return _replaced_in_column(target, function)
    result = target.copy(deep=False)
    for place, (_, column) in enumerate(target.items()):
        if any(map(has_tags, arrays_of(column))):
            result.isetitem(place, function(np.asarray(column)))
    return result


def spread(operands: Any, multiply: Callable[[Any, Any], Any] = operator.mul) -> tuple[Any, Any]:
    """An object with the labels of an elementwise result, and each operand as an array for it.

    pandas aligns an operand as it multiplies that one by ones that are labelled like the others.
    """
    arrays = list(operands)
    shaped = {}
    for place, operand in enumerate(operands):
        if isinstance(operand, Labelled):
            shaped[place] = operand.__target__
        elif asarray(operand).ndim:
            shaped[place] = np.asarray(tagged(operand))
    first = next(iter(shaped.values()))
    if all(_has_same_labels(first, other) for other in list(shaped.values())[1:]):
        for place, target in shaped.items():
            arrays[place] = decode(numbers(target))
        names = {getattr(t, "name", None) for t in shaped.values() if isinstance(t, pd.Series)}
        return first.rename(None) if len(names) > 1 else first, arrays
    ones = {place: like(target, np.ones(target.shape)) for place, target in shaped.items()}
    for place, target in shaped.items():
        result = reduce(multiply, (ones | {place: like(target, numbers(target))}).values())
        arrays[place] = decode(numbers(result))
    return result, arrays


def _has_same_labels(first: Any, other: Any) -> bool:
    is_alike = type(first) is type(other) and isinstance(first, TABLES)
    return is_alike and all(a.identical(b) for a, b in zip(first.axes, other.axes, strict=True))


def _aligned(target: Any, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    labels, arrays = spread(operands)
    return with_labels(labels, function(*arrays))


def with_labels(target: Any, array: Any) -> Any:
    return untagged(like(target, tagged(array)))


def _own_copy(value: Any, protected: Callable[[Array], Array]) -> Any:
    if isinstance(value, pd.Index):
        return value.copy()  # whose labels can't change, and so are shared
    if not isinstance(value, TABLES):
        return None
    # pandas itself copies a column before it is changed.
    own = value.copy(deep=False)
    object.__setattr__(own, "__class__", type(value))  # which `copy` forgets for some subclasses
    if value.ndim == 1:
        return like(own, protected(own.to_numpy())) if _holds_objects(own) else own
    for place in np.flatnonzero(own.dtypes.to_numpy() == np.dtype(object)):
        if _holds_objects(column := own.iloc[:, place]):
            own.isetitem(place, protected(column.to_numpy()))
    return own


def _holds_objects(column: pd.Series) -> bool:
    """Whether it has things that can change, such as arrays, which pandas' own copy shares."""
    return column.dtype == object and pd.api.types.infer_dtype(column).startswith(
        ("mixed", "unknown")
    )


for _cls in COLUMNS:
    arrays_of.register(_cls, _arrays_of_column)
    replaced.register(_cls, _replaced_in_column)
for _cls in TABLES:
    labels_of.register(_cls, _labels_of_table)
for _cls in (*COLUMNS, pd.DataFrame):
    aligned.register(_cls, _aligned)
register((*COLUMNS, pd.DataFrame), (*GROUPS, *WINDOWS, *INDEXERS))
# A write to a column's `.array` would get round copy-on-write, and reach the user's frame.
wrapped.register(ExtensionArray, lambda target, source=None: labelled(target.copy()))
if int(pd.__version__.partition(".")[0]) < 3:  # in which a shallow copy would share its writes
    raise ImportError(f"lifter needs pandas 3 or later to trace it, not {pd.__version__}")
OBJECT_RULES["pandas"] = ObjectRules(wrapped, _own_copy)
