"""`adaptsweep check`"""

import typer

from adaptation.errors import located
from orchestrator.cli.options import Out, Overrides, SweepFile

_SHEET = "contact-sheet.png"


def check(file: SweepFile, out: Out = None, overrides: Overrides = None) -> None:
    """Audit a sweep's data, and draw what the model will see."""
    from orchestrator.inputs.audit import audit, class_counts, set_sizes
    from orchestrator.inputs.contact_sheet import contact_sheet
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.results.text import aligned
    from orchestrator.spec.reader import read_sweep
    from orchestrator.store.destination import output_location

    sweep = read_sweep(file, overrides or ())
    location = output_location(sweep, out)
    with located(file):
        survey = Ingest(sweep).survey
        location.write(_SHEET, contact_sheet(sweep, survey))
    counts = class_counts(survey).reset_index(names="class", allow_duplicates=True)
    findings = [f"Warning: {warning}" for warning in audit(survey)]
    lines = [aligned(set_sizes(survey)), "", aligned(counts), ""]
    lines.append("Every image is readable, and every class is matched.")
    lines += findings or ["No image or group crosses between sets."]
    lines.append(f"What the model will see: {location.show(_SHEET)}")
    typer.echo("\n".join(lines))
