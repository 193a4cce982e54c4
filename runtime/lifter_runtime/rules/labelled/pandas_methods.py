"""The methods of a Series and a DataFrame, and pandas' functions."""

import inspect
import operator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import issparse

from lifter_runtime.rules.labelled import pandas_expressions, pandas_groups  # noqa: F401
from lifter_runtime.rules.labelled.arithmetic import (
    BINARY,
    COMPARISONS,
    clipped,
    elementwise,
    own_function,
    register_arithmetic,
)
from lifter_runtime.rules.labelled.objects import (
    ORDER_PROPERTIES,
    Labelled,
    as_string,
    assigned,
    bare,
    bridged,
    in_place,
    invoke,
    method,
    moved,
    no_rule,
    replaced,
    require_constant_label,
    retarget,
    selected,
    show_nans,
    skipping_nans,
    stored,
    tagged,
    untagged,
)
from lifter_runtime.rules.labelled.pandas_objects import (
    COLUMNS,
    GROUPS,
    INDEXERS,
    TABLES,
    like,
    numbers,
    spread,
    with_labels,
)
from lifter_runtime.rules.labelled.reductions import (
    accumulated,
    correlation,
    interpolated,
    ranks,
    reduced,
)
from lifter_runtime.rules.labelled.tags import decode
from lifter_runtime.tracing.values.array import asarray, decided
from lifter_runtime.tracing.values.dispatch import call, depends, real, refuse

_HOLDERS = (*COLUMNS, pd.DataFrame)
_SELECTING = """
__getitem__ __delitem__ __iter__ __reversed__ __len__ __copy__ __deepcopy__ __call__ copy head tail
take xs drop pop filter truncate squeeze transpose swaplevel droplevel reorder_levels sort_index
set_index reset_index rename rename_axis set_axis add_prefix add_suffix keys items iterrows
itertuples to_dict to_list tolist to_frame to_series to_xarray item melt pivot explode repeat ravel
select_dtypes infer_objects reindex_like at_time between_time tz_localize tz_convert to_period
to_timestamp sample
"""
_STORING = """
assign insert isetitem get reindex shift asfreq align unstack where mask case_when
join append combine
"""
_SKIPPING_NANS = """
isna isnull notna notnull dropna fillna ffill bfill count combine_first update stack to_numpy
first_valid_index last_valid_index resample rolling expanding
"""
_ALIASES = {"div": "truediv", "divide": "truediv", "multiply": "mul", "subtract": "sub"}
_ALIASES |= {"rdiv": "rtruediv"}
_SYNONYMS = {"product": "prod", "kurtosis": "kurt"}

register_arithmetic(*_HOLDERS)
method((*_HOLDERS, *INDEXERS), _SELECTING)(selected)
method((*_HOLDERS, *INDEXERS), _STORING)(stored)
method((*_HOLDERS, *INDEXERS), "__setitem__")(assigned)
method(_HOLDERS, _SKIPPING_NANS)(skipping_nans)
method(_HOLDERS, "__repr__ __str__ to_string to_csv to_markdown")(as_string)
method(TABLES, "__contains__")(selected)
own_function(pd.Series, pd.DataFrame, pd.DataFrame.from_dict, pd.DataFrame.from_records)
own_function(pd.concat, pd.melt, pd.pivot, pd.to_numeric, pd.array, pd.Index)
for _function in (pd.isna, pd.notna):
    own_function(
        _function,
        traced=lambda value, name=_function.__name__: (
            invoke(value, name)
            if isinstance(value, Labelled)
            else call(np.isnan, value) == (name == "isna")
        ),
    )


def _values(self: Labelled) -> Any:
    return decode(numbers(self.__target__))


def _axis(axis: Any) -> int:
    return int(axis in (1, "columns"))


# Arithmetic


@method(TABLES, " ".join(f"__i{name}__" for name in BINARY))
def _update(self: Labelled, name: str, other: Any) -> Any:
    result, target = elementwise(BINARY[name[3:-2]], self, other).__target__, self.__target__
    retarget(self, like(target, np.asarray(result.reindex_like(target))))
    return self


@method(TABLES, " ".join([*BINARY, *[f"r{name}" for name in BINARY], *COMPARISONS, *_ALIASES]))
def _flexible(self: Any, name: str, other: Any, *args: Any, **options: Any) -> Any:
    is_frame = self.ndim == 2
    options |= dict(zip(("axis", "level", "fill_value")[not is_frame :], args, strict=False))
    name, fill = _ALIASES.get(name, name), options.pop("fill_value", None)
    if fill is not None and type(other) is type(self):
        self, other = self.align(other, level=options.pop("level", None))
    labels, (a, b) = spread((self, other), lambda a, b: a.mul(b, **options))
    if fill is not None:
        gaps = call(np.isnan, a), call(np.isnan, b)
        a = call(np.where, gaps[0] & ~gaps[1], fill, a)
        b = call(np.where, gaps[1] & ~gaps[0], fill, b)
    function = (BINARY | COMPARISONS).get(name)
    return with_labels(labels, call(function, a, b) if function else call(BINARY[name[1:]], b, a))


@method(TABLES, "clip")
def _clip(
    self: Any, name: str, lower: Any = None, upper: Any = None, axis: Any = None, **options: Any
) -> Any:
    def bound(value: Any, unbounded: float) -> Any:
        if not isinstance(value, Labelled):
            return value
        ones = untagged(like(self.__target__, np.ones(self.shape)))
        return ones.mul(value, axis=axis or 0).reindex_like(self).fillna(unbounded)

    result = clipped(self, bound(lower, -np.inf), bound(upper, np.inf))
    return in_place(self, result, options.get("inplace", False))


@method(TABLES, "between")
def _between(self: Any, name: str, left: Any, right: Any, inclusive: str = "both") -> Any:
    above = self >= left if inclusive in ("both", "left") else self > left
    return above & (self <= right if inclusive in ("both", "right") else self < right)


@method(TABLES, "diff")
def _diff(self: Any, name: str, periods: int = 1, axis: Any = 0) -> Any:
    return self - self.shift(periods, axis=axis)


@method(TABLES, "pct_change")
def _pct_change(
    self: Any, name: str, periods: int = 1, fill_method: Any = None, **options: Any
) -> Any:
    return self / self.shift(periods, **options) - 1


@method(TABLES, "dot __matmul__ __rmatmul__")
def _dot(self: Any, name: str, other: Any) -> Any:
    a, b = (other, self) if name == "__rmatmul__" else (self, other)
    if issparse(real(other)):
        return operator.matmul(bare(a), bare(b))
    if isinstance(a, Labelled) and isinstance(b, Labelled):
        b = b.reindex(a.axes[-1])
    result = call(np.matmul, bare(a), bare(b))
    shells = [
        like(v.__target__, np.zeros(v.shape)) if isinstance(v, Labelled) else np.zeros(np.shape(v))
        for v in (a, b)
    ]
    labels = operator.matmul(*shells)
    return with_labels(labels, result) if isinstance(labels, TABLES) else result


@method(_HOLDERS, "astype")
def _astype(self: Any, name: str, dtype: Any, **options: Any) -> Any:
    if isinstance(dtype, dict):
        return self.assign(**{column: self[column].astype(kind) for column, kind in dtype.items()})
    if pd.api.types.pandas_dtype(real(dtype)).kind == "O":
        return stored(self, name, dtype, **options)
    return elementwise(lambda a: a.astype(pd.api.types.pandas_dtype(real(dtype)).type), self)


@method(TABLES, "replace")
def _replace(self: Any, name: str, to_replace: Any, *value: Any, **options: Any) -> Any:
    if not depends(self):
        return stored(self, name, to_replace, *value, **options)
    if isinstance(to_replace, dict) or len(value) != 1 or isinstance(value[0], list):
        no_rule(self, name)
    result = self
    for old in to_replace if isinstance(to_replace, list) else [to_replace]:
        result = result.mask(self.isna() if pd.isna(old) else self == old, value[0])
    return in_place(self, result, options.get("inplace", False))


@method(TABLES, "interpolate")
def _interpolate(self: Any, name: str, method: str = "linear", **options: Any) -> Any:
    if self.ndim == 2:
        return self.apply(lambda column: column.interpolate(method, **options))
    if method not in ("linear", "index", "values", "time"):
        no_rule(self, name)
    target = show_nans(self).__target__
    known = target.notna().to_numpy()
    index = target.index.asi8 - target.index.asi8[0] if target.index.dtype.kind in "mM" else None
    places = (
        np.arange(len(target)) if method == "linear" else target.index if index is None else index
    )
    result = interpolated(_values(self), np.asarray(places, float))
    filled = target.where(~known, 0.0).interpolate(method, **options).notna()
    return with_labels(target, result).where(filled)


# Reductions


@method(_HOLDERS, "sum prod product mean var std sem skew kurt kurtosis min max median")
def _reduce(
    self: Any, name: str, axis: Any = 0, skipna: Any = True, numeric_only: bool = False, **more: Any
) -> Any:
    name, more = _SYNONYMS.get(name, name), {"ddof": 1} | more
    more = {key: value for key, value in more.items() if key not in ("dtype", "out")}
    if self.ndim == 2 and numeric_only:
        self = self.select_dtypes(["number", "bool"])
    target = self.__target__
    if self.ndim == 1:
        return reduced(name, _values(self), None, skipna, **more)
    # What `axis=None` means depends on the method and on the version.
    if axis is None and np.ndim(getattr(pd.DataFrame([[0.0]]), name)(axis=None)) == 0:
        return reduced(name, _values(self), None, skipna, **more)
    result = reduced(name, _values(self), _axis(axis), skipna, **more)
    return moved(pd.Series, result, target.axes[1 - _axis(axis)])


@method(TABLES, "quantile")
def _quantile(self: Any, name: str, q: Any = 0.5, axis: Any = 0) -> Any:
    if asarray(q).ndim == 0:
        return _reduce(self, name, axis, q=q)
    parts = [_reduce(self, name, axis, q=each) for each in q]
    return moved(TABLES[self.ndim - 1], parts, index=q)


@method(TABLES, "cumsum cumprod cummin cummax")
def _accumulate(self: Any, name: str, axis: Any = 0, skipna: bool = True) -> Any:
    return with_labels(self.__target__, accumulated(name, _values(self), _axis(axis), skipna, True))


@method(TABLES, "cov corr")
def _covariance(self: Any, name: str, other: Any = None, *, ddof: int = 1) -> Any:
    if isinstance(other, str):  # a DataFrame's first argument names another kind
        no_rule(self, name)
    if self.ndim == 2:
        return self.apply(lambda a: self.apply(lambda b: _covariance(a, name, b, ddof=ddof)))
    return correlation(*self.align(other, join="inner"), name, ddof)


@method(TABLES, "autocorr")
def _autocorr(self: Any, name: str, lag: int = 1) -> Any:
    return self.corr(self.shift(lag))


@method(TABLES, "corrwith")
def _corrwith(self: Any, name: str, other: Any) -> Any:
    return self.apply(lambda column: column.corr(other if other.ndim == 1 else other[column.name]))


@method(TABLES, "describe")
def _describe(self: Any, name: str) -> Any:
    if self.ndim == 2:
        return self.select_dtypes("number").apply(lambda column: column.describe())
    moments = {name: getattr(self, name)() for name in ("count", "mean", "std", "min")}
    quartiles = {f"{share}%": self.quantile(share / 100) for share in (25, 50, 75)}
    return moved(pd.Series, moments | quartiles | {"max": self.max()}, name=self.name)


@method(TABLES, "any all")
def _truth(self: Any, name: str, *args: Any, **options: Any) -> Any:
    return invoke(self.fillna(name == "all") != 0, name, *args, **options)


@method(TABLES, "pivot_table")
def _pivot_table(self: Any, name: str, *args: Any, aggfunc: Any = "mean", **options: Any) -> Any:
    return skipping_nans(self, name, *args, aggfunc=pandas_groups.callbacks(aggfunc), **options)


def _crosstab(index: Any, columns: Any, values: Any = None, **options: Any) -> Any:
    require_constant_label((index, columns))
    options["aggfunc"] = pandas_groups.callbacks(options.get("aggfunc"))
    return moved(pd.crosstab, index, columns, show_nans(values), **options)


def _merge(function: Any, left: Any, right: Any, *args: Any, **options: Any) -> Any:
    given = inspect.signature(function).bind(left, right, *args, **options).arguments
    for side, table in (("left", left), ("right", right)):
        keys = given.get(f"{side}_on", given.get("on"))
        if keys is None and not given.get(f"{side}_index") and given.get("how") != "cross":
            keys = [label for label in left.keys() if label in right.keys()]  # noqa: SIM118
        pandas_groups.require_constant_keys(table, keys)
    return moved(function, left, right, *args, **options)


own_function(pd.crosstab, traced=_crosstab)
own_function(pd.pivot_table, traced=lambda data, *args, **more: data.pivot_table(*args, **more))
for _function in (pd.merge, pd.merge_asof):
    own_function(_function, traced=partial(_merge, _function))
method(TABLES, "merge")(lambda self, name, *args, **more: _merge(pd.merge, self, *args, **more))


# Order


def _ranked(target: Any) -> Any:
    return replaced(target, lambda tags: ranks(decode(tags)))


@method(TABLES, "idxmin idxmax argmin argmax argsort rank")
def _by_order(self: Any, name: str, *args: Any, **options: Any) -> Any:
    ranked = untagged(like(self.__target__, ranks(_values(self))))
    return invoke(ranked, name, *args, **options)


@method(TABLES, "nunique duplicated")
def _by_equality(self: Any, name: str, *args: Any, **options: Any) -> Any:
    if self.ndim == 2 and name == "nunique" and (args or options):
        no_rule(self, name)
    return invoke(untagged(_ranked(self.__target__)), name, *args, **options)


@method(TABLES, "drop_duplicates")
def _drop_duplicates(self: Any, name: str, *subset: Any, keep: Any = "first", **more: Any) -> Any:
    inplace, ignores_index = more.pop("inplace", False), more.pop("ignore_index", False)
    result = self[~self.duplicated(*subset, keep=keep, **more)]
    return in_place(self, result.reset_index(drop=True) if ignores_index else result, inplace)


@method(COLUMNS, " ".join(ORDER_PROPERTIES))
def _order_property(self: Any, name: str) -> Any:
    return getattr(_ranked(self.__target__), name)


@method(TABLES, "equals")
def _equals(self: Any, name: str, other: Any) -> Any:
    if type(other) is not type(self) or not all(
        map(pd.Index.equals, real(self).axes, real(other).axes, strict=False)
    ):
        return False
    return real((self == other) | (self.isna() & other.isna())).all(axis=None)


def _cut(x: Any, bins: Any, *args: Any, **options: Any) -> Any:
    if asarray(bins).ndim == 0 or depends(bins):
        refuse("the bins of pandas.cut depend on x", "Pass their edges, as constants")
    decided(call(np.isnan, bare(x)))
    for side in ("left", "right"):
        decided(call(np.searchsorted, bins, bare(x), side))
    return untagged(pd.cut(real(x), real(bins), *real(args), **real(options)))


own_function(pd.cut, traced=_cut)


@method(TABLES, "sort_values")
def _sort_values(self: Any, name: str, *args: Any, key: Any = None, **options: Any) -> Any:
    def order(column: Any) -> Any:
        return untagged(_ranked(tagged(key(column) if key else column)))

    return stored(self, name, *args, key=order, **options)


@method(TABLES, "nlargest nsmallest")
def _extremes(self: Any, name: str, n: int = 5, *args: Any, **options: Any) -> Any:
    ranked = _ranked(self.__target__).reset_index(drop=True)
    return self.iloc[getattr(ranked, name)(n, *args, **options).index]


# The user's functions


@method((*TABLES, pd.Index), "map applymap apply")
def _apply(self: Any, name: str, func: Any, *args: Any, **options: Any) -> Any:
    if isinstance(real(func), np.ufunc) and not args:
        return func(self)
    if isinstance(func, str | list) or (name == "apply" and isinstance(func, dict)):
        return _aggregate(self, name, func, *args, **options)
    if not callable(func) and depends(self):
        no_rule(self, name)
    if not callable(func):
        return stored(self, name, func, *args, **options)
    extra = options.pop("args", ())
    known = ("axis", "raw", "result_type", "na_action", "by_row", "convert_dtype")
    given = {key: options.pop(key) for key in list(options) if key not in known}
    function = bridged(lambda value: func(value, *extra, **given))
    owner = show_nans(self) if options.get("na_action") else self
    return untagged(getattr(owner.__target__, name)(function, *args, **options))


@method(TABLES, "agg aggregate transform")
def _aggregate(self: Any, name: str, func: Any, *args: Any, **options: Any) -> Any:
    if isinstance(func, str):
        return getattr(self, func)(*args, **options)
    if callable(func):
        return func(self) if self.ndim == 1 else self.apply(func, *args, **options)
    if not depends(self):
        return stored(self, name, func, *args, **options)
    if isinstance(func, dict):
        parts = {key: self[key].agg(each) for key, each in func.items()}
        is_table = any(isinstance(part, Labelled) for part in parts.values())
        return moved(TABLES[is_table], parts)
    parts = {getattr(each, "__name__", each): self.agg(each) for each in func}
    return moved(TABLES[self.ndim - 1], parts).T


@method((*TABLES, *GROUPS), "pipe")
def _pipe(self: Any, name: str, func: Any, *args: Any, **options: Any) -> Any:
    return func(self, *args, **options)
