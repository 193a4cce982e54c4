"""These tests skip when their package is missing. With LIFTER_REQUIRE_PACKAGES set, they fail."""

import os

import pytest


def required(report):
    is_missing = report.skipped and "could not import" in str(report.longrepr)
    if is_missing and os.environ.get("LIFTER_REQUIRE_PACKAGES"):
        report.outcome, report.longrepr = "failed", report.longrepr[-1]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_make_collect_report():
    return required((yield))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    return required((yield))
