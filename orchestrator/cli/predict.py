"""`adaptsweep predict`"""

import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from adaptation.errors import InputError, plural
from orchestrator.cli.options import Device, ModelFolder
from orchestrator.cli.output import write


def predict(
    model: ModelFolder,
    images: Annotated[list[str], Argument(metavar="IMAGES", help="Files, folders or tables.")],
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Write the CSV there, and not to the screen.")
    ] = None,
    heatmaps: Annotated[
        Path | None, Option(metavar="DIR", help="Show where the evidence for each label lies.")
    ] = None,
    top: Annotated[int, Option(metavar="K", min=1, help="Give the K likeliest classes.")] = 1,
    probabilities: Annotated[
        bool, Option("--probabilities", help="Give every class's probability.")
    ] = False,
    skip_unreadable: Annotated[
        bool, Option("--skip-unreadable", help="Name each file that cannot be read, and go on.")
    ] = False,
    device: Device = None,
) -> None:
    """Print CSV with each image's label and confidence, and whether to review it."""
    from adaptation.devices import chosen_device
    from adaptation.inference.exported import read_model
    from adaptation.inference.heat_map_files import HeatMapFiles
    from adaptation.inference.labelling import Labeller, UnreadableImages, image_paths
    from adaptation.progress import reporting_to
    from evaluation.formatting import to_csv
    from orchestrator.cli.progress import progress_display
    from orchestrator.observer import Observer
    from orchestrator.spec.reader import read_source

    sources = list(map(read_source, images))
    if any(each.path is None or each.limit or each.class_map for each in sources):
        raise InputError("predict takes a path, with no limit or class_map. Remove the other keys.")
    inputs = [Path(source.path or "").expanduser() for source in sources]
    predictor, display = read_model(model, chosen_device(device)), progress_display()
    if top > (classes := len(predictor.metadata.classes)):
        display.note(f"the model has only {classes} classes, so --top gives them all.")
    labeller, rows = Labeller(predictor, display.warn, top, probabilities, skip_unreadable), 0
    # On a terminal the rows are the progress, and a counter would run into them.
    counter = Observer() if sys.stdout.isatty() and not output else display
    with reporting_to(counter.files_counted):
        pairs = zip(inputs, sources, strict=True)
        paths = [path for pair in pairs for path in image_paths(*pair, display.note)]
        folders = list(filter(Path.is_dir, inputs))
        maps = HeatMapFiles(heatmaps, paths, folders) if heatmaps else None
        with _writing(output, [*inputs, *map(Path, paths)]) as put:
            try:
                for index, table in enumerate(labeller.tables(paths, maps)):
                    put(to_csv(table.round(6), header=index == 0))
                    rows += len(table)
            except UnreadableImages as error:
                written = f"Only the first {plural(rows, 'row')} were written. "
                advice = "To go on without them, add --skip-unreadable."
                raise InputError(
                    f"{error}\n{written * bool(rows and not output)}{advice}"
                ) from None


@contextmanager
def _writing(file: Path | None, inputs: Sequence[Path]) -> Iterator[Callable[[str], object]]:
    """Yield a function that prints text, or collects it for a file that is written at the end."""
    from evaluation.formatting import visible

    if file is None:
        yield lambda text: write(visible(text) if sys.stdout.isatty() else text)
        return
    if file.is_dir() or (file.exists() and any(e.exists() and file.samefile(e) for e in inputs)):
        raise InputError(f"{file} is a folder, or one of the inputs. Give --output another file.")
    file.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=file.parent, prefix=".draft-") as folder:
        with (draft := Path(folder) / file.name).open("w", encoding="utf-8", newline="") as stream:
            yield stream.write
        draft.replace(file)
