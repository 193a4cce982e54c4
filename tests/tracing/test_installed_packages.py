"""A frozen System copies the user's objects, but not the code of the packages that read them."""

import importlib
import sys

import numpy as np
import pytest

import lifter
from oracles import assert_close, differences

SOURCE = """
SETTINGS = {"gain": 1.0}
REGISTRY = []


class Limit:
    def __init__(self):
        self.value = 1.0
        self.apply = lambda a: self.value * a


def amplified(a):
    return SETTINGS["gain"] * a


def limited(a):
    return REGISTRY[0].value * a
"""
X0, ELSEWHERE = np.array([4.0, 0.3]), np.array([3.0, -0.4])


@pytest.fixture
def package(tmp_path, monkeypatch):
    (folder := tmp_path / "site-packages").mkdir()
    (folder / "some_package.py").write_text(SOURCE)
    monkeypatch.syspath_prepend(folder)
    yield importlib.import_module("some_package")
    del sys.modules["some_package"]


def branching(x):
    return x[1] * (2 if x[1] > 0 else 3)


def test_an_object_that_reads_itself_through_a_closure(package):
    limit = package.Limit()

    def f(x):
        limit.value = x[0]
        return limit.apply(branching(x))

    assert_close(lifter.freeze(f, X0).jacobian(ELSEWHERE), differences(f, ELSEWHERE))


def test_settings_imported_from_the_package(package):
    settings = package.SETTINGS

    def f(x):
        settings["gain"] = x[0]
        return package.amplified(branching(x))

    assert_close(lifter.freeze(f, X0).jacobian(ELSEWHERE), differences(f, ELSEWHERE))


def test_an_object_that_the_package_keeps_is_refused_on_a_new_branch(package):
    package.REGISTRY.append(limit := package.Limit())

    def f(x):
        limit.value = x[0]
        return package.limited(branching(x))

    system = lifter.freeze(f, X0)
    with pytest.raises(lifter.TraceError, match="an installed package keeps"):
        system.jacobian(ELSEWHERE)
    assert_close(lifter.jacobian(f)(ELSEWHERE), differences(f, ELSEWHERE))


def test_an_object_that_the_package_keeps_and_only_the_new_branch_writes(package):
    package.REGISTRY.append(limit := package.Limit())

    def f(x):
        if x[1] > 0:
            return x[0] * x[1]
        limit.value = x[0]
        return package.limited(x[1])

    with pytest.raises(lifter.TraceError, match="an installed package keeps"):
        lifter.freeze(f, X0).jacobian(ELSEWHERE)


def test_an_object_that_the_package_keeps_may_be_read_on_a_new_branch(package):
    package.REGISTRY.append(limit := package.Limit())

    def f(x):
        return limit.value * package.limited(x[0] * branching(x))

    assert_close(lifter.freeze(f, X0).jacobian(ELSEWHERE), differences(f, ELSEWHERE))
