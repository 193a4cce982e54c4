"""Whole jobs, from a NumPy model to its answer, with each tool's defaults."""

import sys
from importlib import import_module
from importlib.util import find_spec
from statistics import geometric_mean
from typing import Any

from suite.isolation import Result, megabytes
from suite.session import Report, Session
from suite.tables import duration, memory, table, times
from suite.timing import load_lifter, timed

FAMILIES = ("roots", "operators", "fits", "optima", "small", "odes")
KINDS = {
    "root": "large roots",
    "free": "spectral and nonlocal roots",
    "fit": "large fits",
    "optimum": "constrained optima",
    "small": "tiny problems in a loop",
    "ode": "stiff ODEs",
}
PEERS = ("PyAMG", "pypardiso", "GTSAM", "CasADi", "scikit-sundae")
AGREEMENT = 2e-4
LONG = 4  # seconds, past which a job is run only once
LIMIT = 180


def jobs_of(family: str) -> dict[str, Any]:
    return import_module(f"suite.jobs.{family}").JOBS


def tools_of(family: str, name: str) -> Result:
    return {"tools": list(jobs_of(family)[name]())}


def measure(family: str, name: str, tool: str) -> Result:
    run = jobs_of(family)[name]()[tool]
    if tool == "lifter":
        load_lifter()
    theirs = [peer.lower().replace("scikit-", "sk") for peer in PEERS]
    for package in ("pyamg", "rslab", "unopy", "sksundae") if tool == "lifter" else theirs:
        if package not in sys.modules and find_spec(package):
            import_module(package)
    seconds, answer = timed(run)
    return {"seconds": seconds, "answer": float(answer), "memory": megabytes()}


def race(session: Session, family: str, name: str) -> dict[str, Result]:
    def best(tool: str) -> Result:
        runs: list[Result] = []
        while len(runs) < 2 - session.quick and all(r.get("seconds", LONG) < LONG for r in runs):
            key = "whole_jobs", family, name, tool, f"#{len(runs)}"
            options: Any = {"seconds": LIMIT, "ours": tool == "lifter"}
            runs.append(session.measure(key, measure, family, name, tool, **options))
        return min(runs, key=lambda run: run.get("seconds", LIMIT))

    listed = session.measure(
        ("whole_jobs", family, name, "lifter", "tools"), tools_of, family, name
    )
    results = {tool: best(tool) for tool in listed.get("tools", ["lifter"])}
    ours = results["lifter"].get("answer")
    for tool, result in results.items():
        if ours is not None and abs(result.get("answer", ours) - ours) > AGREEMENT * abs(ours):
            results[tool] = session.reject(("whole_jobs", name, tool), "its answer differs")
    return results


def run(session: Session) -> Report:
    rows, ratios = [], dict[str, list[float]]()
    for family in FAMILIES:
        for name in list(jobs_of(family))[: 1 if session.quick else None]:
            results = race(session, family, name)
            ours = results.pop("lifter")
            if "failed" in ours:
                rows.append([f"`{name}`", ours["failed"], "", ""])
                continue
            against = {
                t: r["seconds"] / ours["seconds"] for t, r in results.items() if "seconds" in r
            }
            cells = [
                f"{t} {times(against[t]) if t in against else r['failed']}"
                for t, r in results.items()
            ]
            rows.append(
                [f"`{name}`", duration(ours["seconds"]), memory(ours["memory"]), "; ".join(cells)]
            )
            if against:
                ratios.setdefault(name.partition("/")[0], []).append(min(against.values()))
    headline = {
        f"{KINDS[kind]}, {len(found)} jobs": f"{times(geometric_mean(found))} in the geometric "
        f"mean; {times(min(found))} to {times(max(found))}; {sum(r < 1 for r in found)} lost"
        for kind, found in ratios.items()
    }
    header = ["Job", "lifter", "Peak memory", "lifter's speed against each peer"]
    return Report(table(header, rows), packages=("rslab", "unopy", *PEERS), headline=headline)
