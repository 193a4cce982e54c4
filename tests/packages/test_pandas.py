"""pandas objects, as constant data and as holders of x."""

import numpy as np
import pytest
from scipy import special

import lifter
from oracles import assert_close, check_derivatives, differences

pd = pytest.importorskip("pandas")

P = np.array([0.7, 1.3, 2.1])
S, SHUFFLED = pd.Series([1.0, 2, 4], list("abc")), pd.Series([30.0, 20, 10], list("cba"))
GAPS = pd.Series([1, np.nan, 2, 5, np.nan, 3])
DF = pd.DataFrame(
    {
        "g": list("bacabc"),
        "t": [0.5, 1, 2, 3, 4.5, 6],
        "n": [3, 1, 4, 1, 5, 9],
        "y": [1.0, np.nan, 2.5, 2, 4, 3.5],
    }
)
DAILY = pd.Series(np.arange(1.0, 7), pd.date_range("2020-01-01", periods=6))


class Table(pd.DataFrame):
    def model(self, p):
        return np.exp(self.t * p[0])


TABLE = Table(DF)


def expressions(p):
    a, least = p[0], 0.7  # noqa: F841 (the strings read them)
    df = fitted(p).eval("r = (f - @a * sin(t)) ** 2")
    return df.query("@least < t < 5 & r > 0 and g in ['a', 'b']").r


def named(p):
    return pd.Series(p, list("abc"))


def fitted(p):
    return DF.assign(f=p[0] * np.sin(p[1] * DF.t) + p[2] * DF.y)


def writes(p):
    df = DF.copy()
    df["f"] = p[0] * df.t
    df.loc[df.g == "a", "f"] = p[1] ** 2
    df.at[0, "t"] = p[2]
    df.iloc[2, 1] *= p[0]
    df["f"] += df.t
    return df[["t", "f"]]


def rows(p):
    df = fitted(p).dropna()
    return [r.f * r.n for r in df.itertuples()] + [r["f"] * r["t"] for _, r in df.iterrows()]


MODELS = {
    "values": lambda p: (p[0] * S).values + (S / p[1]).to_numpy() + np.asarray(S ** p[2]),
    "aligned": lambda p: (named(p) * SHUFFLED - p * S + S.iloc[:2] * p[0]).dropna(),
    "fill_value": lambda p: named(p).iloc[1:].mul(SHUFFLED, fill_value=2.0),
    "moments": lambda p: [
        getattr((GAPS - p[0]) ** 2, n)() for n in ("sum", "std", "median", "max")
    ],
    "numpy": lambda p: [np.std(GAPS * p[0]), np.sum(np.exp(GAPS * p[1])), np.dot(S, p)],
    "ufuncs": lambda p: np.maximum(S, p[2]) * special.expit(named(p)) + np.where(p[1] < S, S, p),
    "names": lambda p: named(p)["a"] * named(p).b * (lambda a, b, c: c**2)(**named(p)),
    "masks": lambda p: (r := S - 2 * p[1]).where(r > 0, r**2) + r[r < 0].sum() + r.clip(-1, p[0]),
    "look-up": lambda p: DF.g.map(named(p)) * named(p)[DF.g].values * DF.g.map(named(p).to_dict()),
    "lags": lambda p: ((f := fitted(p).f).diff() + f.shift(2) * f.cumsum()).fillna(p[0]),
    "dot": lambda p: DF[["t", "n"]] @ pd.Series(p[:2] ** 2, ["n", "t"]) + DF[["t", "n"]] @ p[1:],
    "frame": lambda p: (d := DF[["t", "y"]] * p[:2]).sub(d.mean(axis=1), axis=0).div(d.std()).sum(),
    "concat": lambda p: pd.concat([named(p), S, named(p) ** 2]).sort_values(),
    "merge": lambda p: DF.merge(pd.DataFrame({"g": list("abc"), "k": p}), on="g").k ** 2,
    "groups": lambda p: fitted(p).groupby("g")[["f", "t"]].mean() ** 2,
    "group sums": lambda p: fitted(p).groupby("g", as_index=False, sort=False).f.sum().f,
    "transform": lambda p: (d := fitted(p)).groupby("g").f.transform("mean") * d.t,
    "agg": lambda p: fitted(p).groupby("g").agg(a=("f", "max"), b=("f", "sum")),
    "group scan": lambda p: (DF.t * p[0]).groupby(DF.g).cumprod(),
    "pivot": lambda p: fitted(p).pivot_table("f", "g", "n", aggfunc="sum").fillna(0),
    "rolling": lambda p: (GAPS ** p[0]).rolling(3, min_periods=1, center=True).mean(),
    "rolling time": lambda p: (DAILY ** p[0]).rolling("3D").std().dropna(),
    "expanding": lambda p: (GAPS ** p[0]).expanding().mean(),
    "ewm": lambda p: (GAPS * p[1]).ewm(alpha=p[0]).mean() + DF.t.ewm(p[2], adjust=False).mean(),
    "resample": lambda p: (DAILY ** p[0]).resample("2D").mean(),
    "apply": lambda p: (
        DF.apply(lambda r: r.t * p[0] ** r.n, axis=1) + DF.t.apply(lambda t: t * p[1])
    ),
    "interpolate": lambda p: (GAPS ** p[0]).interpolate(),
    "complex": lambda p: (1 / (p[0] + 1j * S * p[1])).abs(),
    "index": lambda p: np.exp(-p[0] * GAPS.index),
    "shape": lambda p: [(s := GAPS ** p[0]).skew(), s.kurt(), s.corr(DF.t), s.quantile(0.3)],
    "ewm std": lambda p: GAPS.ewm(alpha=p[0]).std().iloc[2:],
    "order": lambda p: (d := fitted(p)).loc[d.groupby("g").f.idxmax()].nlargest(2, "f").f,
    "iterators": lambda p: pd.concat(S * v for v in p) * pd.Series(v**2 for v in p).sum(),
    "subclass": lambda p: TABLE.model(p) + TABLE.t * p[1],
    "expressions": expressions,
    "writes": writes,
    "rows": rows,
}


@pytest.mark.parametrize("name", MODELS)
def test_model(name):
    f, elsewhere = MODELS[name], P * [1.02, 0.97, 1.01]
    assert_close(lifter.freeze(f, P).jacobian(elsewhere), differences(f, elsewhere), 1e-7)


def test_hessians_and_every_route_skip_nans():
    check_derivatives(lambda p: ((fitted(p).f - DF.t) ** 2).groupby(DF.g).sum().std(), P)


def test_a_frozen_system_follows_masks_and_new_nans():
    def f(p):
        with np.errstate(invalid="ignore"):
            return [np.log(S - p[0]).sum(), (S * p[1])[p[0] < S].sum()]

    elsewhere = np.array([1.5, 1.0, 1.0])
    assert_close(lifter.freeze(f, P).jacobian(elsewhere), differences(f, elsewhere), 1e-7)


def test_a_frozen_system_keeps_the_frame_that_it_saw():
    df = DF.copy()
    system = lifter.freeze(lambda p: df.t[df.t > p[0]].sum() * p, P)
    df.loc[:, "t"] = 0.0
    assert_close(system.residual(P + 1), 15.5 * (P + 1), 1e-12)


def test_only_plain_calls_write_to_the_users_frame():
    df = DF.copy()

    def f(p):
        df["f"] = df.t * p[0]
        df.loc[0, "y"] = p[1]
        return df.f * df.y[0]

    assert_close(lifter.jacobian(f)(P), differences(f, P), 1e-7)
    assert df[["f", "y"]].abs().max().max() < 100


@pytest.mark.parametrize(
    "f",
    [
        lambda p: fitted(p).set_index("f").t,
        lambda p: fitted(p).groupby("f", as_index=False).t.sum().t,
        lambda p: fitted(p).merge(fitted(p), on="f").t_x,
        lambda p: DF.set_index("t").n.loc[: p[2]] * p[0],
        lambda p: S.reset_index(drop=True).reindex(p, method="nearest"),
    ],
)
def test_x_as_a_label_is_refused(f):
    with pytest.raises(lifter.TraceError, match="as a label"):
        lifter.jacobian(f)(P)


@pytest.mark.parametrize(
    "skip", [lambda s: s.fillna(2.0), lambda s: s.dropna(), lambda s: s.ffill()]
)
def test_a_nan_that_appears_later_in_a_column_of_objects(skip):
    def f(x):
        with np.errstate(invalid="ignore"):
            column = pd.Series([*np.log(x), "total"], dtype=object)
        return skip(column).iloc[:-1].astype(float).sum(skipna=False)

    later = np.array([2.0, -1.0])
    assert lifter.freeze(f, [2.0, 3.0]).residual(later) == pytest.approx(f(later))
