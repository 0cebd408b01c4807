"""`adaptsweep check`"""

import json

from adaptation.errors import prefix_errors
from orchestrator.cli.options import AsJson, Out, Overrides, SweepFile
from orchestrator.cli.output import show, tell


def check(
    file: SweepFile, out: Out = None, as_json: AsJson = False, overrides: Overrides = None
) -> None:
    """Check a sweep's data for leaks and other problems, and draw what the model will see."""
    from adaptation.progress import reporting_to
    from evaluation.formatting import to_csv
    from orchestrator.cli.progress import progress_display
    from orchestrator.init.given import sweep_from
    from orchestrator.inputs.audit import (
        class_counts,
        groups_table,
        image_counts,
        set_sizes,
        what_was_tested,
    )
    from orchestrator.inputs.contact_sheet import contact_sheet
    from orchestrator.inputs.ingest import Ingest
    from orchestrator.results.text import aligned
    from orchestrator.store.destination import output_location
    from orchestrator.store.own_files import OwnFiles

    sweep = sweep_from(file, overrides or (), progress_display().note)
    location = output_location(sweep, out)
    with prefix_errors(file), reporting_to(progress_display().files_counted):
        ingest = Ingest(sweep)
        splits, warnings = ingest.splits, ingest.warnings()
        files, groups = OwnFiles(location, "check", tell), groups_table(splits)
        sheet = files.add("contact-sheet.png", contact_sheet(sweep, splits))
        listed = [files.add("groups.csv", to_csv(groups).encode())] if len(groups) else []
        files.remove_others(kept=[sheet, *listed])
    tested = what_was_tested(splits, sweep.data.group_copies)
    if as_json:
        found = {
            "classes": splits.train.classes,
            "sets": image_counts(splits),
            "groups": splits.groups,
            "warnings": warnings,
            "notes": splits.notes,
            "tested": tested,
        }
        show(json.dumps(found, indent=2))
        return
    counts = class_counts(splits).reset_index(names="class", allow_duplicates=True)
    lines = [aligned(set_sizes(splits)), "", aligned(counts), "", *tested]
    lines += [f"Note: {note}" for note in splits.notes]
    lines += [f"Warning: {warning}" for warning in warnings] or ["These checks found nothing."]
    lines += [f"The images that share a group: {location.show(name)}" for name in listed]
    lines.append(f"What the model will see: {location.show(sheet)}")
    show("\n".join(lines))
