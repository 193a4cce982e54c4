"""Run the benchmarks, print their tables, and write them into the docs and the README."""

import argparse
import sys
from functools import partial
from importlib import import_module
from importlib.util import find_spec

from suite import document
from suite.session import Report, Session
from suite.timing import timed

# Each is a module of `suite` with a `run(session) -> Report`. They are imported on demand, because
# each fresh process imports this file and its memory is measured.
SECTIONS = (
    "whole_jobs",
    "peers",
    "routes",
    "solving",
    "inner_solves",
    "tracing",
    "checking",
    "interfaces",
    "rewriter",
    "adjoints",
    "estimation",
    "stiff_ode",
    "continuation",
    "petsc_heating",
)
# A section is left out where its package, which pip can't supply, is missing.
NEEDS = {"petsc_heating": "petsc4py"}


def parse_options() -> argparse.Namespace:
    known = [name for name in SECTIONS if name not in NEEDS or find_spec(NEEDS[name])]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sections", nargs="*", metavar="SECTION", help=", ".join(known))
    parser.add_argument("--quick", action="store_true", help="small sizes; the docs are left alone")
    parser.add_argument("--no-docs", action="store_true", help="full sizes; likewise")
    parser.add_argument(
        "--only",
        action="append",
        default=[],
        metavar="WORD,WORD",
        help="measure only what has one of these words in its progress line, and keep the other "
        "results from earlier runs; repeat it to narrow: --only lifter --only bratu,weno "
        "--only 1e5",
    )
    parser.add_argument("--cap", type=float, metavar="SECONDS", help="default 15; 5 if --quick")
    parser.add_argument("--memory", type=float, default=8, metavar="GB", help="default 8")
    options = parser.parse_args()
    if unknown := [name for name in options.sections if name not in known]:
        parser.error(f"no section {unknown[0]!r} can run here; choose from {', '.join(known)}")
    options.sections = options.sections or known
    return options


def main() -> int:
    options = parse_options()
    session = Session(
        quick=options.quick,
        only=[set(words.split(",")) for words in options.only],
        seconds=options.cap or (5 if options.quick else 15),
        gigabytes=options.memory,
    )
    writing = not (options.quick or options.no_docs)
    complete: dict[str, Report] = {}
    for name in options.sections:
        gaps = session.gaps
        seconds, report = timed(partial(import_module(f"suite.{name}").run, session))
        print(f"\n## {name} ({seconds:.0f} s)\n", flush=True)
        print("\n\n".join(filter(None, [report.details, report.tables])), flush=True)
        if session.gaps == gaps:
            complete[name] = report
            if writing:
                document.publish(name, report)
        elif writing:
            print(f"\nThe docs keep their {name} section: some results are missing or faulty.")
    if headline := document.headline(complete):
        print(f"\n## headline\n\n{headline}")
        if writing:
            document.publish_headline(headline)
    elif writing and complete.keys() & document.HEADLINE_SECTIONS:
        needed = " and ".join(document.HEADLINE_SECTIONS)
        print(f"\nThe README keeps its table: that needs the results of {needed} in one run.")
    for fault in session.faults:
        print(f"FAULT {fault}", file=sys.stderr)
    return bool(session.faults)


if __name__ == "__main__":
    sys.exit(main())
