"""What `explain` says is wrong with a model."""

import html

import numpy as np
import pytest

import lifter
from lifter.cli import main


def words(f, x):
    return " ".join(str(lifter.explain(f, x)).split())


def no_flux(u):
    padded = np.pad(u, 1, "edge")
    inner = [slice(1, -1)] * u.ndim
    return sum(np.diff(padded, 2, axis=a)[*inner[:a], :, *inner[a + 1 :]] for a in range(u.ndim))


def test_a_sound_model_has_no_remarks():
    report = lifter.explain(lambda x: x - np.mean(x) / 2, np.ones(50))
    assert report.faults.rank_is_known and not (report.faults.nan or report.faults.singularity)
    assert "At this x" not in str(report)


def test_dependent_rows_behind_a_lift():
    said = words(lambda x: x - np.mean(x), np.ones((10, 5)))
    assert "is singular. The rows F[0, 0], F[0, 1], F[0, 2] and 47 more are dependent." in said


def test_an_unread_unknown_at_full_rank():
    assert "No row changes with x[2]." in words(lambda x: x[0] * x[1], np.ones(3))


def test_a_large_grid_is_not_factored():
    def f(u):
        r = no_flux(u)
        r[3, 4, 5] = 0
        return r

    said = words(f, np.zeros((40, 40, 40)))
    assert "No unknown changes F[3, 4, 5]." in said and "Dependent rows weren't looked for" in said
    assert "are dependent" in words(no_flux, np.zeros((10, 10, 10)))


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_nan_and_its_line_as_text():
    def f(x):
        return np.log(x - 0.5) * (x < 9)  # <b>`

    report, line = lifter.explain(f, np.arange(20.0)), "return np.log(x - 0.5) * (x < 9)  # <b>`"
    assert "F[0] is not finite, because log(-0.5) gives NaN." in str(report)
    assert line in str(report) and html.escape(line) in report._repr_html_()


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_a_lift_that_overflows_is_no_fault():
    faults = lifter.explain(lambda x: x + 1 / np.cumprod(1e3 * x), np.ones(150)).faults
    assert faults.rank_is_known and not (faults.nan or faults.singularity)


def test_the_command_line(tmp_path, capsys):
    path = tmp_path / "model.py"
    path.write_text("def f(x):\n    return x**0.5\n", encoding="utf-8")
    main([str(path), "--explain", "f(np.arange(20.0))"])
    printed = capsys.readouterr().out
    assert "The slope of F[0] is not finite" in printed and "model.py:2, in f" in printed
