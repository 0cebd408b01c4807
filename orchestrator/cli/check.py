"""`adaptsweep check`"""

import json

import typer

from adaptation.errors import prefix_errors
from orchestrator.cli.options import AsJson, Out, Overrides, SweepFile

_SHEET = "contact-sheet.png"


def check(
    file: SweepFile, out: Out = None, as_json: AsJson = False, overrides: Overrides = None
) -> None:
    """Check a sweep's data for leaks and other problems, and draw what the model will see."""
    from adaptation.progress import reporting_to
    from orchestrator.cli.progress import progress_display
    from orchestrator.inputs.audit import class_counts, image_counts, set_sizes, what_was_tested
    from orchestrator.inputs.contact_sheet import contact_sheet
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.results.text import aligned
    from orchestrator.spec.reader import read_sweep
    from orchestrator.store.destination import output_location

    sweep = read_sweep(file, overrides or ())
    location = output_location(sweep, out)
    with prefix_errors(file), reporting_to(progress_display().files_counted):
        ingest = Ingest(sweep)
        splits, warnings = ingest.splits, ingest.warnings()
        location.write(_SHEET, contact_sheet(sweep, splits))
    if as_json:
        found = {
            "classes": splits.train.classes,
            "sets": image_counts(splits),
            "warnings": warnings,
            "notes": splits.notes,
            "tested": what_was_tested(splits),
        }
        typer.echo(json.dumps(found, indent=2))
        return
    counts = class_counts(splits).reset_index(names="class", allow_duplicates=True)
    lines = [aligned(set_sizes(splits)), "", aligned(counts), "", *what_was_tested(splits)]
    lines += [f"Note: {note}" for note in splits.notes]
    lines += [f"Warning: {warning}" for warning in warnings] or ["These checks found nothing."]
    lines.append(f"What the model will see: {location.show(_SHEET)}")
    typer.echo("\n".join(lines))
