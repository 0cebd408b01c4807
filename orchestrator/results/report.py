"""Writing the report into a sweep's output."""

import json
from contextlib import suppress
from pathlib import Path

from evaluation.analysis.plain_tables import PAPER, PAPER_CAVEATS, read_results
from evaluation.analysis.recommendation import Judgement
from evaluation.report.page import Findings, build_report
from orchestrator.results.reader import Output

_REPORT_FILES = "store/report.json"


def write_report(output: Output, judgement: Judgement, compare: str | None = None) -> None:
    published = None
    notes = list(PAPER_CAVEATS) if compare == "paper" else []
    if compare:
        published = read_results(PAPER if compare == "paper" else Path(compare), notes.append)
    tables = {name: output.table(name) for name in ("details", "reliability", "search", "history")}
    made = build_report(Findings(judgement, **tables, setup=output.setup), published, notes)
    with suppress(FileNotFoundError, ValueError):  # What the user put beside these files stays.
        for stale in set(json.loads(output.location.read(_REPORT_FILES))) - set(made):
            output.location.remove(stale)
    for name, content in {_REPORT_FILES: json.dumps(list(made)).encode(), **made}.items():
        output.location.write(name, content)
