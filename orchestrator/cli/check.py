"""`adaptsweep check`"""

import json

import typer

from adaptation.errors import located
from orchestrator.cli.options import AsJson, Out, Overrides, SweepFile

_SHEET = "contact-sheet.png"


def check(
    file: SweepFile, out: Out = None, as_json: AsJson = False, overrides: Overrides = None
) -> None:
    """Audit a sweep's data, and draw what the model will see."""
    from adaptation.progress import watched_by
    from orchestrator.cli.progress import progress_display
    from orchestrator.inputs.audit import class_counts, image_counts, set_sizes, what_was_tested
    from orchestrator.inputs.contact_sheet import contact_sheet
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.results.text import aligned
    from orchestrator.spec.reader import read_sweep
    from orchestrator.store.destination import output_location
    from orchestrator.store.store import store_format

    sweep = read_sweep(file, overrides or ())
    location = output_location(sweep, out)
    version = store_format(location)
    with located(file), watched_by(progress_display().counted):
        ingest = Ingest(sweep, version)
        survey, warnings = ingest.survey, ingest.warnings()
        location.write(_SHEET, contact_sheet(sweep, survey))
    if as_json:
        found = {
            "classes": survey.train.classes,
            "sets": image_counts(survey),
            "warnings": warnings,
            "notes": survey.notes,
            "tested": what_was_tested(survey),
        }
        typer.echo(json.dumps(found, indent=2))
        return
    counts = class_counts(survey).reset_index(names="class", allow_duplicates=True)
    lines = [aligned(set_sizes(survey)), "", aligned(counts), "", *what_was_tested(survey)]
    lines += [f"Note: {note}" for note in survey.notes]
    lines += [f"Warning: {warning}" for warning in warnings] or ["These checks found nothing."]
    lines.append(f"What the model will see: {location.show(_SHEET)}")
    typer.echo("\n".join(lines))
