"""The generated parts of docs/performance.md, each between a pair of marker comments."""

from pathlib import Path

from suite.machine import hardware, versions
from suite.session import Report

DOCS = Path(__file__).parents[2] / "docs"


def publish(section: str, report: Report) -> None:
    page = DOCS / "performance.md"
    begin, end = f"<!-- begin {section} -->", f"<!-- end {section} -->"
    text = page.read_text()
    if begin not in text:
        text += f"\n## {section.replace('_', ' ').capitalize()}\n\n{begin}\n{end}\n"
    before, rest = text.split(begin)
    _, after = rest.split(end)
    source = f"`python benchmarks/run.py {section}` on {hardware()}; {versions(report.packages)}."
    page.write_text(f"{before}{begin}\n\n{report.tables.strip()}\n\n{source}\n\n{end}{after}")
    if report.draw:
        (DOCS / "images").mkdir(exist_ok=True)
        report.draw(DOCS / "images" / "performance.png")
