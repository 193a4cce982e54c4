"""The generated parts of the docs and the README, each between a pair of marker comments."""

from collections.abc import Mapping
from pathlib import Path

from suite.machine import hardware, versions
from suite.repository import ROOT
from suite.session import Report
from suite.tables import table

DOCS = ROOT / "docs"
HEADLINE_SECTIONS = ("whole_jobs", "peers", "solving")


def publish(section: str, report: Report) -> None:
    source = f"`python benchmarks/run.py {section}` on {hardware()}; {versions(report.packages)}."
    _rewrite(DOCS / report.page, section, f"{report.tables.strip()}\n\n{source}")
    if report.draw:
        (DOCS / "images").mkdir(exist_ok=True)
        report.draw(DOCS / "images" / "performance.png")


def headline(reports: Mapping[str, Report]) -> str:
    """The README's table, or nothing unless the reports hold all of it."""
    if not all(name in reports and reports[name].headline for name in HEADLINE_SECTIONS):
        return ""
    rows = [row for name in HEADLINE_SECTIONS for row in reports[name].headline.items()]
    return table(["What", "lifter's speed"], rows)


def publish_headline(text: str) -> None:
    _rewrite(ROOT / "README.md", "headline", text)


def _rewrite(page: Path, name: str, content: str) -> None:
    begin, end = f"<!-- begin {name} -->", f"<!-- end {name} -->"
    text = page.read_text(encoding="utf-8")
    if begin not in text:
        text += f"\n## {name.replace('_', ' ').capitalize()}\n\n{begin}\n{end}\n"
    before, rest = text.split(begin)
    _, after = rest.split(end)
    page.write_text(f"{before}{begin}\n\n{content}\n\n{end}{after}", encoding="utf-8")
