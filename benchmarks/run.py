"""Run the benchmarks, print their tables, and write them into docs/performance.md."""

import argparse
import sys
import time
from importlib import import_module

from suite import document, scripts
from suite.session import Session

# Imported on demand, because each fresh process imports this file and its memory is measured.
SECTIONS = ("peers", "solving", "tracing", "interfaces", "rewriter")


def parse_options() -> argparse.Namespace:
    known = [*SECTIONS, *scripts.available()]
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
    options.sections = options.sections or (SECTIONS if options.quick else known)
    return options


def main() -> int:
    options = parse_options()
    session = Session(
        quick=options.quick,
        only=[set(words.split(",")) for words in options.only],
        seconds=options.cap or (5 if options.quick else 15),
        gigabytes=options.memory,
    )
    for name in options.sections:
        start, gaps = time.perf_counter(), session.gaps
        if name in SECTIONS:
            report = import_module(f"suite.{name}").run(session)
        else:
            report = scripts.run(session, name)
        print(f"\n## {name} ({time.perf_counter() - start:.0f} s)\n", flush=True)
        print("\n\n".join(filter(None, [report.details, report.tables])), flush=True)
        if options.quick or options.no_docs:
            continue
        if session.gaps > gaps:
            print(f"\nThe docs keep their {name} section: some results are missing or faulty.")
        else:
            document.publish(name, report)
    for fault in session.faults:
        print(f"FAULT {fault}", file=sys.stderr)
    return bool(session.faults)


if __name__ == "__main__":
    sys.exit(main())
