"""xarray objects, as constant data and as holders of x."""

import numpy as np
import pytest

import lifter
from oracles import assert_close, check_derivatives, differences

xr = pytest.importorskip("xarray")

P = np.array([0.7, 1.3, 2.1])
COORDS = {"x": [0.0, 1, 3], "t": [1, 2, 3, 4], "season": ("t", list("abba"))}
A = xr.DataArray(np.arange(1.0, 13).reshape(3, 4) / 5, COORDS, ("x", "t"), name="a")
GAPS = A.where(A != 1.2)
DS = xr.Dataset({"a": A, "b": A.sum("t")})


def field(p):
    return np.sin(xr.DataArray(p, {"x": A.x}) * A)


def writes(p):
    u = xr.zeros_like(A)
    u[0] = p[0]
    u.loc[{"t": 2}] = p**2
    u.values[1:, -1] = p[1:]
    u += field(p)
    ds = DS.copy(deep=True)
    ds["b"][1] = p[2]
    return u * ds.b


MODELS = {
    "broadcast": lambda p: A.t * p[0] + field(p).T - A.isel(x=[2, 0]) ** p[1],
    "select": lambda p: field(p).sel(x=2.9, method="nearest").values * field(p)[0, 1].item(),
    "float": lambda p: float(field(p).sum()) * p,
    "reduce": lambda p: (g := GAPS ** p[0]).mean("t") * g.std("t") + g.max() + np.sum(g),
    "lags": lambda p: field(p).diff("t") * field(p).shift(t=1).cumsum("x") + field(p).roll(x=1),
    "weighted": lambda p: (GAPS * p[0]).weighted(field(p) ** 2).mean("x"),
    "where": lambda p: xr.where(p[1] < A, field(p), p[0]) + field(p).where(A > 1).fillna(p[2]),
    "dataset": lambda p: ((DS * p[0]) ** 2).assign(c=field(p)).sum("x").to_dataarray(),
    "calculus": lambda p: field(p).differentiate("x").integrate("t"),
    "dot": lambda p: field(p) @ DS.b + xr.dot(field(p), A, dim="x"),
    "groups": lambda p: (g := field(p).groupby("season")) - g.mean(),
    "rolling": lambda p: field(p).rolling(t=2).mean().dropna("t"),
    "coarsen": lambda p: field(p).drop_vars("season").coarsen(t=2).sum(),
    "concat": lambda p: xr.concat([field(p), A], "k").pad(t=1, mode="edge"),
    "interp": lambda p: field(p).interp(x=[0.5, 2]) + A.interp(x=p[1]),
    "apply_ufunc": lambda p: xr.apply_ufunc(lambda a, b: np.hypot(a, b), field(p), A.t),
    "callback": lambda p: xr.apply_ufunc(lambda a: a ** p[0], A),
    "statistics": lambda p: xr.corr(field(p), GAPS, "t") + field(p).quantile(0.3, "t"),
    "gaps": lambda p: (GAPS ** p[0]).interpolate_na("x").cumulative_integrate("t"),
    "to pandas": lambda p: field(p).to_series().groupby("t").sum(),
    "writes": writes,
}


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    f, elsewhere = MODELS[name], P * [1.02, 0.97, 1.01]
    assert_close(lifter.freeze(f, P).jacobian(elsewhere), differences(f, elsewhere), 1e-7)


def test_hessians_and_every_route_skip_nans():
    check_derivatives(lambda p: ((field(p) - GAPS) ** 2).mean("x"), P)


def test_only_plain_calls_write_to_the_users_array():
    own = A.copy()

    def f(p):
        own[0] = p[0]
        return own**2

    assert_close(lifter.jacobian(f)(P), differences(f, P), 1e-7)
    assert own.max() < 100


def test_x_as_a_label_is_refused():
    with pytest.raises(lifter.TraceError, match="as a label"):
        lifter.jacobian(lambda p: A.sel(x=p[2], method="nearest"))(P)
