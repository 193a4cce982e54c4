"""xarray's objects. Its `apply_ufunc` and `reduce` do the labels, and call back for the numbers."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import xarray as xr

from lifter_runtime.graph.index import Array
from lifter_runtime.rules.labelled.arithmetic import (
    BINARY,
    aligned,
    clipped,
    elementwise,
    own_function,
    register_arithmetic,
)
from lifter_runtime.rules.labelled.objects import (
    Labelled,
    arrays_of,
    as_string,
    assigned,
    bare,
    invoke,
    labels_of,
    method,
    moved,
    no_rule,
    register,
    replaced,
    require_constant_label,
    selected,
    show_nans,
    skipping_nans,
    stored,
    tagged,
    untagged,
    wrapped,
)
from lifter_runtime.rules.labelled.reductions import (
    accumulated,
    correlation,
    interpolated,
    ranks,
    reduced,
)
from lifter_runtime.rules.labelled.tags import decode, has_tags
from lifter_runtime.tracing.values.array import asarray
from lifter_runtime.tracing.values.dispatch import (
    OBJECT_RULES,
    ObjectRules,
    call,
    depends,
    real,
)

_HOLDERS: Any = (xr.DataArray, xr.Dataset, xr.Variable)


def _helper_types(make: Callable[[Any], Any]) -> tuple[type, ...]:
    """xarray doesn't export the classes of its helpers."""
    sample = xr.DataArray([0.0], {"t": np.zeros(1, "datetime64[ns]")}, name="a")
    return type(make(sample)), type(make(sample.to_dataset()))


_GROUPS = _helper_types(lambda a: a.groupby("t")) + _helper_types(lambda a: a.resample(t="D"))
_ROLLING = _helper_types(lambda a: a.rolling(t=1))
_COARSE = _helper_types(lambda a: a.coarsen(t=1))
_WEIGHTED = _helper_types(lambda a: a.weighted(xr.DataArray(1.0)))
_MAPPINGS = (*_helper_types(lambda a: a.loc), *_helper_types(lambda a: a.coords))
_MAPPINGS += (type(xr.Dataset().data_vars),)
_SELECTING = """
__getitem__ __delitem__ __iter__ __len__ __contains__ __copy__ __deepcopy__ sel isel head tail thin
drop_sel drop_isel drop_vars drop_dims squeeze transpose expand_dims rename rename_vars rename_dims
swap_dims stack set_index reset_index set_coords reset_coords roll broadcast_like keys values items
get item to_numpy to_dataset to_array to_dataarray to_stacked_array to_pandas to_series
to_dataframe to_dict load compute assign_attrs get_axis_num construct
"""
_STORING = """
copy assign assign_coords update shift reindex reindex_like unstack where map
"""
_SKIPPING_NANS = """
isnull notnull dropna fillna count combine_first merge cumulative resample rolling
coarsen first last
"""
_ALL = (*_HOLDERS, *_GROUPS, *_ROLLING, *_COARSE, *_MAPPINGS)

register(_HOLDERS, (*_GROUPS, *_ROLLING, *_COARSE, *_WEIGHTED, *_MAPPINGS))
register_arithmetic(*_HOLDERS, *_GROUPS)
method(_ALL, _SELECTING)(selected)
method(_ALL, _STORING)(stored)
method(_ALL, _SKIPPING_NANS)(skipping_nans)
method(_ALL, "__setitem__")(assigned)
method(_ALL, "reduce")(stored)
method(_HOLDERS, "__repr__ __str__ __format__")(as_string)
own_function(*_HOLDERS, xr.concat, xr.merge, xr.align, xr.broadcast, xr.where, xr.apply_ufunc)
own_function(xr.zeros_like, xr.ones_like, xr.full_like, xr.DataArray.from_series)


def _variables(target: Any) -> list[Any]:
    if isinstance(target, xr.DataArray):
        return [target.variable, *target.coords.variables.values()]
    return list(target.variables.values()) if isinstance(target, xr.Dataset) else [target]


def _data(target: Any) -> list[Any]:
    return [v for v in _variables(target) if not isinstance(v, xr.IndexVariable)]


def _replaced(target: Any, function: Callable[[Array], Array]) -> Any:
    result = target.copy(deep=False)
    for variable in _data(result):
        if has_tags(variable.values):
            variable.data = function(variable.values)
    return result


def _own_copy(value: Any, protected: Callable[[Array], Array]) -> Any:
    if not isinstance(value, _HOLDERS):
        return None
    result = value.copy(deep=False)
    for variable in _data(result):
        if type(variable.data) is np.ndarray:
            variable.data = protected(variable.data)
    return result


def _aligned(target: Any, function: Callable[..., Any], operands: tuple[Any, ...]) -> Any:
    if groups := [o for o in operands if isinstance(getattr(o, "__target__", None), _GROUPS)]:
        data, opener, args, options = groups[0].__source__
        ones = getattr(xr.ones_like(data.__target__, float), opener)(
            *tagged(args), **tagged(options)
        )
        operands = tuple(data if o is groups[0] else untagged(ones * tagged(o)) for o in operands)
    # What has no labels is passed by, which spares it the tags.
    places = [place for place, operand in enumerate(operands) if isinstance(operand, Labelled)]

    def compute(*arrays: Any) -> Any:
        given = dict(zip(places, arrays, strict=True))
        return function(*[given.get(place, operand) for place, operand in enumerate(operands)])

    join = xr.get_options()["arithmetic_join"]
    return moved(
        xr.apply_ufunc, compute, *[operands[p] for p in places], join=join, dataset_join=join
    )


for _cls in _HOLDERS:
    arrays_of.register(_cls, lambda t: [v.values for v in _data(t) if v.dtype.kind in "fc"])
    replaced.register(_cls, _replaced)
for _cls in _HOLDERS[:2]:
    labels_of.register(_cls, lambda t: [t[n].values for n in t.xindexes if t[n].dtype.kind == "f"])
for _cls in (*_HOLDERS, *_GROUPS):
    aligned.register(_cls, _aligned)
OBJECT_RULES["xarray"] = ObjectRules(wrapped, _own_copy)


def _each(self: Any, dim: Any, function: Callable[[Any], Any]) -> Any:
    """A function of a DataArray, or of each variable of a Dataset that has the dimension."""
    if isinstance(self.__target__, xr.Dataset):
        return self.map(lambda array: function(array) if dim in array.dims else array)
    return function(self)


def _along(self: Any, dim: Any, function: Callable[[Any], Any], keeps: bool = True) -> Any:
    """A function of traced arrays whose last axis is the dimension."""

    def apply(array: Any) -> Any:
        dims = {"input_core_dims": [[dim]], "output_core_dims": [[dim] if keeps else []]}
        return moved(xr.apply_ufunc, function, array, **dims).transpose(
            *array.dims, missing_dims="ignore"
        )

    return _each(self, dim, apply)


def _as_numbers(values: Any, grid: Any, unit: str | None = None) -> Any:
    """Places along a coordinate. Times count from its first, in a unit that defaults to its own."""
    grid = np.asarray(grid)
    if grid.dtype.kind not in "mM":
        return asarray(values)
    step = np.timedelta64(1, unit or np.datetime_data(grid.dtype)[0])  # type: ignore[call-overload]
    return asarray((np.asarray(real(values)).astype(grid.dtype) - grid[0]) / step)


def _coordinate(self: Any, name: Any, unit: str | None = None) -> tuple[Any, Any]:
    return self[name].dims[0], _as_numbers(self[name], real(self[name]), unit)


@method(_HOLDERS, " ".join(f"__i{name}__" for name in BINARY))
def _update(self: Any, name: str, other: Any) -> Any:
    result = elementwise(BINARY[name[3:-2]], self, other)
    if isinstance(self.__target__, xr.Dataset):
        self.update(result)
    else:
        self[...] = result
    return self


@method(_HOLDERS, "__float__ __int__ __bool__")
def _convert(self: Any, name: str) -> Any:
    return getattr(self.item(), name)()


@method(_HOLDERS, "clip")
def _clip(self: Any, name: str, min: Any = None, max: Any = None) -> Any:
    return clipped(self, min, max)


@method(_HOLDERS, "astype")
def _astype(self: Any, name: str, dtype: Any, **options: Any) -> Any:
    return elementwise(lambda a: a.astype(dtype), self)


@method(_HOLDERS, "pipe")
def _pipe(self: Any, name: str, func: Any, *args: Any, **options: Any) -> Any:
    return func(self, *args, **options)


@method(_HOLDERS, "pad")
def _pad(self: Any, name: str, *args: Any, **options: Any) -> Any:
    mode = args[1] if args[1:] else options.get("mode", "constant")
    if (
        mode not in ("constant", "edge", "wrap", "reflect", "symmetric")
        or "reflect_type" in options
    ):
        no_rule(self, name)
    return stored(self, name, *args, **options)


@method(_HOLDERS, "sortby")
def _sortby(self: Any, name: str, variables: Any, ascending: bool = True) -> Any:
    keys = variables if isinstance(variables, list) else [variables]
    keys = [key if isinstance(key, Labelled) else self[key] for key in keys]
    return selected(self, name, [_ranked(key) for key in keys], ascending)


def _ranked(self: Any) -> Any:
    return untagged(replaced(self.__target__, lambda tags: ranks(decode(tags))))


@method(_HOLDERS, "argmin argmax idxmin idxmax")
def _by_order(self: Any, name: str, *args: Any, **options: Any) -> Any:
    return invoke(_ranked(self), name, *args, **options)


@method((*_HOLDERS, *_GROUPS, *_ROLLING, *_COARSE), "sum prod mean var std min max median")
def _reduce(self: Any, name: str, *dim: Any, **options: Any) -> Any:
    settings = {key: options.pop(key) for key in ("skipna", "min_count", "ddof") if key in options}
    if options.get("axis", 0) is None:
        del options["axis"]
    return stored(self, "reduce", partial(reduced, name, **settings), *dim, **options)


@method((*_HOLDERS, *_GROUPS), "quantile")
def _quantile(self: Any, name: str, q: Any, dim: Any = None, skipna: Any = None) -> Any:
    def one(share: Any) -> Any:
        function = partial(reduced, name, skipna=skipna, q=share)
        return stored(self, "reduce", function, dim).assign_coords(quantile=share)

    return moved(xr.concat, list(map(one, q)), "quantile") if asarray(q).ndim else one(q)


@method(_HOLDERS, "groupby groupby_bins")
def _open_groups(self: Any, name: str, group: Any = None, *args: Any, **options: Any) -> Any:
    require_constant_label(self[group] if isinstance(group, str) else group)
    return selected(show_nans(self), name, group, *args, **options)


@method(_HOLDERS, "cumsum cumprod")
def _accumulate(self: Any, name: str, dim: Any = None, skipna: Any = None, axis: Any = None) -> Any:
    dim = dim if axis is None else self.dims[axis]
    for each in self.dims if dim is None else [dim] if isinstance(dim, str) else dim:
        self = _along(self, each, lambda array: accumulated(name, array, -1, skipna, False))
    return self


@method(_GROUPS, "cumsum cumprod")
def _accumulate_groups(self: Any, name: str, dim: Any = None, **options: Any) -> Any:
    data, _, args, given = self.__source__
    dim = dim or data[args[0] if args else next(iter(given))].dims
    return self.map(lambda group: getattr(group, name)(dim, **options))


@method(_HOLDERS, "diff")
def _diff(self: Any, name: str, dim: Any, n: int = 1, label: str = "upper") -> Any:
    def difference(array: Any) -> Any:
        upper, lower = array.isel({dim: slice(1, None)}), array.isel({dim: slice(-1)})
        return upper - lower.variable if label == "upper" else -(lower - upper.variable)

    for _ in range(n):
        self = _each(self, dim, difference)
    return self


@method(_HOLDERS, "differentiate")
def _differentiate(
    self: Any, name: str, coord: Any, edge_order: int = 1, datetime_unit: Any = None
) -> Any:
    dim, places = _coordinate(self, coord, datetime_unit)
    return _along(self, dim, lambda a: call(np.gradient, a, places, axis=-1, edge_order=edge_order))


@method(_HOLDERS, "integrate cumulative_integrate")
def _integrate(self: Any, name: str, coord: Any, datetime_unit: Any = None) -> Any:
    def integral(places: Any, array: Any) -> Any:
        areas = (array[..., 1:] + array[..., :-1]) * (places[1:] - places[:-1]) / 2
        if name == "integrate":
            return areas.sum(-1)
        return call(np.concatenate, [np.zeros((*areas.shape[:-1], 1)), areas.cumsum(-1)], -1)

    for each in [coord] if isinstance(coord, str) else coord:
        dim, places = _coordinate(self, each, datetime_unit)
        self = _along(self, dim, partial(integral, places), keeps=name != "integrate")
    return self


@method(_HOLDERS, "interpolate_na")
def _interpolate_na(self: Any, name: str, dim: Any, method: str = "linear", **options: Any) -> Any:
    if method != "linear" or set(options) - {"limit", "max_gap"}:
        no_rule(self, name)
    places = real(_coordinate(self, dim)[1]).astype(float)

    def fill(array: Any) -> Any:
        lanes = [interpolated(lane, places) for lane in array.reshape(-1, len(places))]
        return call(np.stack, lanes).reshape(array.shape)

    filled = moved(xr.zeros_like, self).where(self.notnull()).interpolate_na(dim, **options)
    return _along(self, dim, fill).where(filled.notnull())


@method(_HOLDERS, "interp_like")
def _interp_like(self: Any, name: str, other: Any, method: str = "linear", **options: Any) -> Any:
    shared = {dim: other[dim].variable for dim in other.dims if dim in self.dims}
    return self.interp(shared, method, **options)


@method(_HOLDERS, "interp")
def _interp(self: Any, name: str, coords: Any = None, method: str = "linear", **more: Any) -> Any:
    options = more.pop("kwargs", None) or {}
    more.pop("assume_sorted", None)
    if method != "linear" or options not in ({}, {"fill_value": "extrapolate"}):
        no_rule(self, name)
    for dim, wanted in ((coords or {}) | more).items():
        self = self.sortby(dim)
        grid, points = _coordinate(self, dim)[1], _as_numbers(wanted, real(self[dim]))
        dims = getattr(wanted, "dims", (dim,) * points.ndim)
        cells = call(np.clip, call(np.searchsorted, grid, points) - 1, 0, len(grid) - 2)
        share = (points - grid[cells]) / (grid[cells + 1] - grid[cells])
        if not options:
            share = call(np.where, (points < grid[0]) | (points > grid[-1]), np.nan, share)
        share, cells = moved(xr.DataArray, share, dims=dims), moved(xr.DataArray, cells, dims=dims)
        left, right = (self.drop_vars(dim).isel({dim: cells + step}) for step in (0, 1))
        self = left + (right - left) * share
        if isinstance(wanted, Labelled) and hasattr(wanted, "coords"):
            self = self.assign_coords({n: c for n, c in wanted.coords.items() if n != dim})
        if not (depends(points) and dim in dims):
            self = self.assign_coords({dim: (dims, bare(wanted))})
    return self


def _dot(*arrays: Any, dim: Any = None) -> Any:
    if dim is None:
        every = [each for array in arrays for each in array.dims]
        dim = [each for each in dict.fromkeys(every) if every.count(each) > 1]
    result = arrays[0]
    for array in arrays[1:]:
        result = result * array
    return result.sum(dim, skipna=False).rename(None)


def _correlation(name: str, a: Any, b: Any, dim: Any = None, ddof: int = 1) -> Any:
    return correlation(*moved(xr.align, a, b, join="inner"), name, ddof, dim)


def _polyval(coord: Any, coeffs: Any, degree_dim: str = "degree") -> Any:
    degrees = real(coeffs[degree_dim]).values.tolist()
    return sum(coeffs.sel({degree_dim: n}, drop=True) * coord**n for n in degrees)


own_function(xr.cov, traced=partial(_correlation, "cov"))
own_function(xr.corr, traced=partial(_correlation, "corr"))
own_function(xr.polyval, traced=_polyval)
own_function(xr.dot, traced=_dot)
method(_HOLDERS, "dot __matmul__")(lambda self, name, other, dim=None: _dot(self, other, dim=dim))


@method(_HOLDERS, "weighted")
def _weighted(self: Any, name: str, weights: Any) -> Any:
    return stored(self, name, show_nans(weights))


@method(_WEIGHTED, "sum mean var std sum_of_weights sum_of_squares")
def _reduce_weighted(self: Any, name: str, dim: Any = None, skipna: Any = None, **_: Any) -> Any:
    weights = self.weights

    def reduce(data: Any) -> Any:
        def total(array: Any) -> Any:
            return (array * weights).sum(dim, skipna=skipna)

        if name == "sum":
            return total(data)
        mass = total(data.notnull())
        mass = mass.where(mass != 0)
        if name in ("sum_of_weights", "mean"):
            return total(data) / mass if name == "mean" else mass
        squares = total((data - total(data) / mass) ** 2)
        return (
            squares
            if name == "sum_of_squares"
            else (squares / mass) ** (1 if name == "var" else 0.5)
        )

    return self.obj.map(reduce) if isinstance(self.__target__.obj, xr.Dataset) else reduce(self.obj)
