"""pandas' groups and windows. pandas says which rows belong together, and we add them up."""

from collections.abc import Callable, Hashable
from typing import Any

import numpy as np
import pandas as pd
from pandas.api import typing as helpers

from lifter_runtime.rules.labelled.objects import (
    Labelled,
    invoke,
    method,
    no_rule,
    require_constant_label,
    selected,
    show_nans,
    stored,
    untagged,
)
from lifter_runtime.rules.labelled.pandas_objects import GROUPS, WINDOWS, numbers, with_labels
from lifter_runtime.rules.labelled.reductions import MOMENTS, by_group
from lifter_runtime.rules.labelled.tags import decode, encode, has_tags
from lifter_runtime.tracing.values.dispatch import call, real

_PLAIN_GROUPS = GROUPS[:2]
_SELECTING = """
__getitem__ __iter__ __len__ get_group first last nth head tail shift ffill bfill count size
ngroup cumcount asfreq nearest rolling expanding resample
"""
method(GROUPS, _SELECTING)(selected)
method(WINDOWS, "__getitem__ __iter__ count")(selected)
method(GROUPS, "apply filter")(stored)


def callbacks(func: Any, *args: Any, **options: Any) -> Any:
    """An argument of `agg`, with a traced function in the place of each method's name."""
    if isinstance(func, dict):
        return {column: callbacks(each) for column, each in func.items()}
    if isinstance(func, list):
        return list(map(callbacks, func))
    if func in ("first", "last", "count", "size", None) or not isinstance(func, str):
        return func

    def callback(group: Any) -> Any:
        return getattr(group, func)(*args, **options)

    callback.__name__ = func
    return callback


def require_constant_keys(table: Any, keys: Any) -> None:
    """Each key is the name of a column, or the values themselves."""
    for key in keys if isinstance(keys, list) else [keys]:
        is_column = table.ndim == 2 and isinstance(key, Hashable) and key in table.columns
        require_constant_label(table[key] if is_column else key)


@method((pd.Series, pd.DataFrame), "groupby")
def _open_groups(self: Any, name: str, by: Any = None, *args: Any, **options: Any) -> Any:
    require_constant_keys(self, by)
    return stored(show_nans(self), name, by, *args, **options)


def _moment(self: Labelled, name: str, min_count: int = 0, ddof: int = 1) -> tuple[Any, Any, Any]:
    """The grouped data, the group of each row, and a function from tags to each group's moment."""
    grouped = self.__target__
    groups = grouped.ngroup().fillna(-1).to_numpy(int)
    size = groups.max(initial=-1) + 1

    def moment(tags: Any) -> Any:
        if tags.ndim == 2:
            return np.column_stack([moment(column) for column in tags.T])
        kept = (groups >= 0) & ~pd.isna(tags)
        return encode(
            by_group(name, decode(numbers(tags[kept])), groups[kept], size, min_count, ddof)
        )

    return grouped.shift(0), groups, moment


@method(GROUPS, "sum mean var std sem skew prod min max median quantile idxmin idxmax")
def _reduce(self: Labelled, name: str, *args: Any, **options: Any) -> Any:
    grouped = self.__target__
    is_plain = isinstance(grouped, _PLAIN_GROUPS) and not args
    if not is_plain or name not in MOMENTS or set(options) - {"numeric_only", "min_count", "ddof"}:
        return stored(self, "agg", callbacks(name, *args, **options))
    with np.errstate(all="ignore"):  # right for the labels and for the constant columns
        result = getattr(grouped, name)(**options)
    options.pop("numeric_only", None)
    data, _, moment = _moment(self, name, **options)
    sizes = grouped.size()
    rows = np.flatnonzero(sizes["size"] if sizes.ndim == 2 else sizes)  # a category may be unused
    if result.ndim == 1:
        result = result.astype(np.result_type(numbers(data), float))
        result.iloc[rows] = moment(np.asarray(data))
        return untagged(result)
    for label, column in data.to_frame().items() if data.ndim == 1 else data.items():
        if label in result.columns and has_tags(np.asarray(column)):
            result.iloc[rows, result.columns.get_loc(label)] = moment(np.asarray(column))
    return untagged(result)


@method(GROUPS, "agg aggregate")
def _aggregate(self: Labelled, name: str, func: Any = None, *args: Any, **options: Any) -> Any:
    if isinstance(func, str):
        return invoke(self, func, *args, **options)
    if func is None:  # each option names a result
        options = {
            label: (how[0], callbacks(how[1])) if isinstance(how, tuple) else callbacks(how)
            for label, how in options.items()
        }
    return stored(self, name, callbacks(func), *args, **options)


@method(GROUPS, "transform")
def _transform(self: Labelled, name: str, func: Any, *args: Any, **options: Any) -> Any:
    grouped = self.__target__
    if func not in MOMENTS or args or not isinstance(grouped, _PLAIN_GROUPS):
        is_moved = func in ("shift", "ffill", "bfill")
        return stored(self, name, func if is_moved else callbacks(func), *args, **options)
    data, groups, moment = _moment(self, func, **options)
    with np.errstate(all="ignore"):
        result = grouped.transform(func, **options)
    if data.ndim == 1:
        return with_labels(result, decode(np.append(moment(np.asarray(data)), np.nan)[groups]))
    for label, column in data.items():
        if has_tags(np.asarray(column)):
            result[label] = np.append(moment(np.asarray(column)), np.nan)[groups]
    return untagged(result)


@method(GROUPS, "cumsum cumprod cummin cummax rank")
def _accumulate(self: Labelled, name: str, *args: Any, **options: Any) -> Any:
    return _transform(self, "transform", callbacks(name, *args, **options))


@method(_PLAIN_GROUPS, "diff pct_change")
def _difference(self: Any, name: str, periods: int = 1) -> Any:
    now, before = self.shift(0), self.shift(periods)
    return now - before if name == "diff" else now / before - 1


@method((helpers.Resampler,), "interpolate")
def _interpolate(self: Any, name: str, *args: Any, **options: Any) -> Any:
    return self.asfreq().interpolate(*args, **options)


# Windows


def _origin(windows: Labelled) -> tuple[Any, ...]:
    """The data under some windows, and the name and the arguments of the method that made them."""
    data, opener, args, settings = windows.__source__
    if not isinstance(data.__target__, WINDOWS):
        return data, opener, args, settings
    whole, *rest = _origin(data)  # these are some columns of other windows
    return whole[args[0] if opener == "__getitem__" else opener], *rest


def _by_column(data: Any, function: Callable[[Any], Any]) -> Any:
    if data.ndim == 2:
        return data.apply(function)
    return function(data)


@method((helpers.Rolling, helpers.Expanding), "apply")
def _apply_to_windows(self: Labelled, name: str, func: Any, *args: Any, **options: Any) -> Any:
    extra, given = options.pop("args", None) or (), options.pop("kwargs", None) or {}
    return stored(self, name, lambda window: func(window, *extra, **given), *args, **options)


@method((helpers.Rolling, helpers.Expanding), "sum mean var std min max median")
def _reduce_windows(self: Labelled, name: str, **options: Any) -> Any:
    data, opener, args, settings = _origin(self)
    if (
        name not in MOMENTS
        or not isinstance(data.__target__, pd.Series | pd.DataFrame)
        or ("on" in settings or "step" in settings)
    ):
        return stored(self, "apply", callbacks(name, **options))
    places = pd.Series(np.arange(len(data), dtype=float), data.__target__.index)
    windows = getattr(places, opener)(*real(args), **real(settings))
    first, last = windows.min().to_numpy(), windows.max().to_numpy()

    def reduce(column: Any) -> Any:
        values, target = column.__numbers__(), column.__target__
        present = target.notna().to_numpy()
        shell = target.where(~present, 0.0)
        is_defined = getattr(getattr(shell, opener)(*real(args), **real(settings)), name)(**options)
        if opener == "expanding" and name in ("sum", "mean"):
            result = column.fillna(0.0).cumsum().__numbers__()
            result = result if name == "sum" else result / np.maximum(present.cumsum(), 1)
        else:
            counts = np.nan_to_num(last - first + 1).astype(int)
            owners = np.repeat(np.arange(len(counts)), counts)
            rows = np.arange(len(owners)) - (counts.cumsum() - counts)[owners]
            rows += first[owners].astype(int)
            kept, ddof = present[rows], options.get("ddof", 1)
            result = by_group(name, values[rows[kept]], owners[kept], len(counts), 0, ddof)
        return with_labels(target, result).where(is_defined.notna())

    return _by_column(data, reduce)


@method((pd.Series, pd.DataFrame), "ewm")
def _open_smoother(self: Labelled, name: str, *args: Any, **options: Any) -> Any:
    smoother = show_nans(self).__target__.ewm(*real(args), **real(options))
    return untagged(smoother, (self, name, args, options))


@method((helpers.ExponentialMovingWindow,), "mean sum var std")
def _smooth(self: Labelled, name: str) -> Any:
    from scipy.signal import lfilter  # which is slow to import

    data, _, args, settings = _origin(self)
    smoother = self.__target__
    if (
        not isinstance(data.__target__, pd.Series | pd.DataFrame)
        or smoother.times is not None
        or smoother.ignore_na
    ):
        no_rule(self, name)
    given = dict(zip(("com", "span", "halflife", "alpha"), args, strict=False)) | settings
    if given.get("halflife") is not None:
        decay = 0.5 ** (1 / given["halflife"])
    elif given.get("alpha") is not None:
        decay = 1 - given["alpha"]
    else:
        centre = (given["span"] - 1) / 2 if given.get("com") is None else given["com"]
        decay = centre / (1 + centre)

    def smooth(column: Any) -> Any:
        present = column.__target__.notna().to_numpy()
        weights = present.astype(float)
        if not smoother.adjust:
            start = present.argmax()
            if not present[start:].all():
                no_rule(self, name)
            weights = call(np.where, np.arange(len(present)) == start, 1.0, weights * (1 - decay))
        values, seen = column.fillna(0.0).__numbers__(), present.cumsum()

        def total(terms: Any, factor: Any = decay) -> Any:
            return call(lfilter, [1.0], [1.0, -factor], terms)

        mass = total(weights) + (seen == 0)
        result = total(values * weights) / (1 if name == "sum" else mass)
        if name in ("var", "std"):
            # Welford's update, which loses no digits to a large mean.
            before = call(np.concatenate, [[0.0], result[:-1]])
            squares = total(weights * (values - before) * (values - result))
            result = squares / (mass - total(weights**2, decay**2) / mass + (seen < 2))
            result = call(np.sqrt, result + (seen < 2)) if name == "std" else result
        is_defined = seen >= max(smoother.min_periods, 2 if name in ("var", "std") else 1)
        return with_labels(column.__target__, result).where(is_defined)

    return _by_column(data, smooth)
