import functools
import importlib
import math
import sys
import tracemalloc
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot

import lifter
from lifter import explain, lift
from oracles import assert_close, differences, schur_complement

matplotlib.use("Agg")
X = np.linspace(0.1, 1, 200)
PROBLEMS = sorted(p.stem for p in (Path(__file__).parents[1] / "problems").glob("[a-z]*.py"))


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def words(report):
    return " ".join(str(report).split())


def heating(x, lam=2.0):
    h = 1 / (len(x) + 1)
    s = np.sum(np.exp(-x))  # <b>every</b> row & column
    u = np.pad(x, 1)
    return (u[:-2] - 2 * x + u[2:]) / h**2 + lam * np.exp(-x) / (h * s) ** 2


def test_the_report_on_heating():
    report = explain(heating, np.zeros(1000))
    assert (report.suggested, report.decorator) == (("s",), '@lift("s")')
    assert "without lifting 1,000 x 1,000 1,000,000 1,000" in words(report)
    assert "with lifting 1,001 x 1,001 4,999 4" in words(report)
    assert f"test_explanation.py:{heating.__code__.co_firstlineno + 2}, in heating" in words(report)
    for text in ("s = np.sum(np.exp(-x))", "saves 995,001 entries", '@lift("s")'):
        assert text in words(report)
    assert "about" not in words(report)


def test_a_large_jacobian_is_estimated_and_never_formed():
    n = 200_000
    tracemalloc.start()
    try:
        report = explain(heating, np.zeros(n))
        report.plot()
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 2000 * n
    assert (report.plain.entries, report.plain.colors) == (pytest.approx(n**2, rel=0.01), n)
    assert report.lifted.entries == 5 * n - 1
    assert "about 40,000,000,000" in words(report) and "estimated" in words(report)


@pytest.mark.parametrize("name", PROBLEMS)
@pytest.mark.slow
def test_the_suggested_names_make_each_problem_sparse(name):
    module = importlib.import_module(f"problems.{name}")
    x, args = module.problem(2000)
    report = explain(module.residual, x, args)
    assert bool(report.suggested) == bool(module.LIFT)
    if module.LIFT:
        matrix = lift(*report.suggested)(module.residual).lifted_jacobian(x, *args)
        assert report.lifted.entries == matrix.nnz < 40 * x.size < report.plain.entries
    else:
        assert "is sparse as it is" in words(report)


def length(x):
    squares = np.sum(x**2)
    return squares**0.5


def moments(x):
    return np.sum(x), np.sum(x**2)


def through_a_helper(x):
    scale = 2 * length(x)
    return x / scale


def unpacked(x):
    first, second = moments(x)
    return x * first + second


def in_a_larger_expression(x):
    ratio = 1 + np.sum(x) / np.sum(x**2)
    return ratio * x


def through_a_container(x):
    found = {"total": np.sum(x)}
    total = found["total"]
    return total * x


def accumulated(x):
    total = 0.0
    for v in x:
        total += math.exp(v)
    return [v / total for v in x]


def running(x):
    depth = 0.1 * np.cumsum(x)
    return np.exp(-depth) * x


def filled(x):
    y = np.zeros(len(x) + 1)
    for i in range(len(x)):
        y[i + 1] = y[i] + 0.01 * math.sin(y[i] + x[i])
    return y[1:]


def leapfrog(x):
    position = speed = 0.1
    path = []
    for push in x:
        moved = position + 0.01 * speed
        pushed = speed + 0.01 * math.sin(position) * push
        position, speed = moved, pushed
        path.append(position)
    return path


class Model:
    def residual(self, x):
        total = np.sum(x)
        return total * x


@pytest.mark.parametrize(
    ("f", "names"),
    [
        (through_a_helper, ("scale",)),
        (unpacked, ("first", "second")),
        (in_a_larger_expression, ("ratio",)),
        (through_a_container, ("total",)),
        (accumulated, ("total",)),
        (running, ("depth",)),
        (filled, ("y",)),
        (leapfrog, ("moved", "pushed")),
        (Model().residual, ("total",)),
    ],
)
def test_the_functions_own_variables_are_found(f, names):
    report, dense = explain(f, X), differences(f, X)
    assert report.suggested == names
    matrix = lift(*names)(f).lifted_jacobian(X)
    assert report.lifted.entries == matrix.nnz < 10 * X.size
    assert_close(schur_complement(matrix, *dense.shape), dense)
    assert report.plain.entries == lifter.jacobian(f)(X).nnz


def test_each_lift_saves_what_leaving_it_out_costs():
    first, second = explain(unpacked, X).causes
    both = lift("first", "second")(unpacked).lifted_jacobian(X).nnz
    assert first.saves == lift("second")(unpacked).lifted_jacobian(X).nnz - both
    assert second.saves == lift("first")(unpacked).lifted_jacobian(X).nnz - both
    assert [excerpt.function for excerpt in first.excerpts] == ["unpacked", "moments"]


def normalised(x):
    total = np.sum(x**2)
    return x / total


def only_in_a_helper(x):
    total = normalised(x)
    return total + x


def unnamed(x):
    share = x / np.sum(x)
    return share - 1


def hidden_running_sum(x):
    light = np.exp(-np.cumsum(x))
    return light * x


def in_a_global(x):
    global kept
    kept = np.sum(x)
    return kept * x


def without_source():
    namespace = {"np": np}
    exec("def f(x):\n    s = np.sum(x)\n    return s * x", namespace)
    return namespace["f"]


@pytest.mark.parametrize(
    ("f", "advice"),
    [
        (only_in_a_helper, 'Put `@lift("total")` above `def normalised`'),
        (functools.partial(heating, lam=1.0), 'Put `@lift("s")` above `def heating`'),
        (unnamed, "`shared = np.sum(x)`"),
        (hidden_running_sum, "`shared = np.cumsum(x)`"),
        (lambda x: x * x.sum(), "Turn the lambda into a `def`"),
        (in_a_global, "kept is declared global"),
        (without_source(), "no source"),
        (np.cumsum, "no source"),
    ],
)
def test_what_to_write_when_no_name_will_do(f, advice):
    report = explain(f, X)
    assert (report.suggested, report.decorator) == ((), "")
    assert advice in words(report) and "freeze(auto=True)" in words(report)
    assert report.lifted.entries == lifter.freeze(f, X, auto=True).sparsity.nnz < 10 * X.size


def test_names_that_are_lifted_already():
    report = explain(lift("s")(heating), X)
    assert (report.suggested, report.plain.entries, report.lifted.entries) == (("s",), 40_000, 999)
    assert "lifted already" in words(report) and "@lift" not in words(report)
    report = explain(lift("second")(unpacked), X)
    assert report.decorator == '@lift("second", "first")' and "Replace" in words(report)


def test_a_lifted_callee_is_reported_but_not_suggested():
    rhs = lift("s")(heating)

    def step(x):
        energy = x @ x
        return x * energy - rhs(x)

    report = explain(step, X)
    assert (report.suggested, [cause.name for cause in report.causes]) == (
        ("energy",),
        ["energy", "s"],
    )
    assert "Paste this above `def step`" in words(report)


def test_the_decorator_names_the_parameter_that_holds_x():
    def rhs(t, y, *, rate):
        total = y.sum()
        return t * rate * total * y

    report = explain(rhs, X.reshape(10, 20), (1.0,), kwargs={"rate": 2}, wrt="y")
    assert report.decorator == '@lift("total", wrt="y")'


def test_a_truly_dense_function_gets_its_line_and_no_lift():
    weights = np.random.default_rng(0).random((200, 200))

    def network(x):
        rate = np.tanh(x)
        drive = weights @ rate
        return drive - x

    report = explain(network, X)
    assert (report.suggested, report.plain.entries) == ((), 40_000)
    assert "lifting can't make it sparse" in words(report)
    assert "drive = weights @ rate" in words(report)


@pytest.mark.parametrize(
    ("f", "x", "verdict"),
    [
        (np.sin, X, "sparse as it is"),
        (lambda x: np.ones(3), X, "sparse as it is"),
        (lambda x: np.sum(x**2), X, "too few rows or columns"),
        (heating, np.ones(3), "too few rows or columns"),
        (math.exp, 1.0, "too few rows or columns"),
    ],
)
def test_nothing_to_lift(f, x, verdict):
    report = explain(f, x)
    assert verdict in words(report) and not report.suggested
    report.plot().canvas.draw()


def test_html_escapes_the_users_text():
    page = explain(heating, X)._repr_html_()
    assert "&lt;b&gt;every&lt;/b&gt; row &amp; column" in page and "<b>every" not in page
    assert "<table>" in page and "40,000" in page
    assert "<lambda>" not in explain(lambda x: x * x.sum(), X)._repr_html_()


def pixels(axes):
    image = np.asarray(axes.images[0].get_array())
    return image, (image != 1).any(axis=2)


def test_the_plot_shows_both_patterns_and_the_colouring():
    x = np.zeros(20)
    left, right = explain(heating, x).plot().axes
    assert pixels(left)[1].all()
    image, filled = pixels(right)
    matrix = lift("s")(heating).lifted_jacobian(x)
    assert (filled == (matrix.toarray() != 0)).all()
    rows, columns = matrix[:-1].nonzero()
    colors = lifter.color_columns(matrix[:-1])[columns]
    pairs = {(color, *shade) for color, shade in zip(colors, image[rows, columns], strict=True)}
    assert len(pairs) == len({pair[1:] for pair in pairs}) == 4


def test_a_large_running_sum_is_drawn_as_a_triangle():
    report = explain(running, np.ones(20_000))
    assert report.plain.entries == pytest.approx(2e8, rel=0.05)
    filled = pixels(report.plot().axes[0])[1]
    assert (filled == np.tri(len(filled), dtype=bool)).all()


def test_plotting_without_matplotlib_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    report = explain(heating, X)
    with pytest.raises(ImportError, match=r"pip install 'sparse-lifter\[plot\]'"):
        report.plot()
