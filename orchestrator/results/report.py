"""Writing the report into a sweep's output."""

import json
from contextlib import suppress
from pathlib import Path

from evaluation.analysis.plain_tables import PAPER, PAPER_CAVEATS, read_results
from evaluation.report.page import Findings, build_report
from orchestrator.results.reader import Output

_REPORT_FILES = "store/report.json"


def write_report(output: Output, compare: str | None = None) -> None:
    published, notes = None, []
    if compare == "paper":
        published, notes = read_results(PAPER), PAPER_CAVEATS
    elif compare:
        published = read_results(Path(compare))
    names = ("results", "contributions", "details", "reliability", "search", "history")
    findings = Findings(**{name: output.table(name) for name in names}, setup=output.setup)
    made = build_report(findings, published, notes)
    with suppress(FileNotFoundError, ValueError):  # What the user put beside these files stays.
        for stale in set(json.loads(output.location.read(_REPORT_FILES))) - set(made):
            output.location.remove(stale)
    for name, content in {_REPORT_FILES: json.dumps(list(made)).encode(), **made}.items():
        output.location.write(name, content)
