"""Writing the report into a sweep's output."""

from pathlib import Path

import pandas as pd

from adaptation.errors import InputError
from evaluation.analysis.plain_tables import PAPER, PAPER_CAVEATS, read_results
from evaluation.analysis.recommendation import Analysis
from evaluation.report.confusion import count_confusions
from evaluation.report.page import ReportData, build_report
from orchestrator.planning.run import Run
from orchestrator.results.reader import Output
from orchestrator.results.stored_sweep import StoredSweep
from orchestrator.store.own_files import OwnFiles
from orchestrator.store.store import Damaged, Warn

_NO_CONFUSIONS = "There is no confusion matrix, as the store is not whole. Run the sweep again."


def write_report(
    output: Output, analysis: Analysis, warn: Warn, compare: str | None = None
) -> None:
    published = None
    notes = list(PAPER_CAVEATS) if compare == "paper" else []
    if compare:
        published = read_results(PAPER if compare == "paper" else Path(compare), notes.append)
    tables = {name: output.table(name) for name in ("details", "reliability", "search", "history")}
    manifest = output.manifest
    try:
        sweep = StoredSweep(output)
        if runs := sweep.scored_runs(analysis.winner):
            held_out = sweep.held_out_predictions(runs[0])
            tables |= {"confusions": _confusions(sweep, runs), "held_out": held_out}
    except (InputError, Damaged):  # The rest of the report needs only the tables.
        manifest = manifest | {"warnings": [*manifest["warnings"], _NO_CONFUSIONS]}
    made = build_report(ReportData(analysis, **tables, manifest=manifest), published, notes)
    files = OwnFiles(output.location, "report", warn)
    files.remove_others(kept=made)
    files.replace(made)


def _confusions(sweep: StoredSweep, runs: list[Run]) -> pd.DataFrame:
    predictions, (test,) = sweep.predictions, sweep.predictions.sets("id")
    stored = pd.concat([predictions.stored(run, test) for run in runs], ignore_index=True)
    # Runs on different folds add up, where runs on the same images are averaged.
    repeats = len(runs) / len({run.fold for run in runs})
    return count_confusions(predictions.named(stored).assign(unit=stored.unit.to_numpy()), repeats)
