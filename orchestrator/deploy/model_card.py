"""The model card: a page for people that goes with an exported model."""

from collections.abc import Sequence

from adaptation.errors import plural
from adaptation.inference.metadata import ModelMetadata
from adaptation.methods.model_step import ModelStep
from evaluation.analysis.estimates import TITLES, with_interval
from evaluation.analysis.expectation import expectation_in_words
from evaluation.formatting import joined, to_markdown
from orchestrator.deploy.card_steps import steps_as_code, steps_in_words
from orchestrator.planning.run import Run
from orchestrator.results.stored_sweep import StoredSweep

ONNX_FILE = "model.onnx"
_PROMISE = "That holds on average, for new images like the training ones."
_SHOWN = [name for name in TITLES if not name.startswith("cka")]


def model_card(
    metadata: ModelMetadata,
    sweep: StoredSweep,
    run: Run,
    final: ModelStep,
    warnings: Sequence[str],
    checked: str,
    cost: str,
) -> str:
    """Return the card of a run's `final` model, as Markdown.

    `checked` describes the ONNX file's check, and `cost` the operating point, if there are such.
    """
    parts = [
        f"# {to_markdown(sweep.plan.sweep.name)}",
        *([f"**{expectation_in_words(metadata.estimate)}**"] if metadata.estimate else ()),
        *([f"{to_markdown(cost)} {_PROMISE}"] if cost else ()),
        _origin(metadata, sweep, run, final),
        "## Classes",
        "\n".join(["| Output | Class |", "|---:|---|", *_rows(list(enumerate(metadata.classes)))]),
        "## Preprocessing",
        steps_in_words(metadata),
        "This does steps 1 to 4 for the files that Pillow reads whole. Those do not include DICOM, "
        "colour of 16 bits, and TIFF with further bands or pixels without data.",
        steps_as_code(metadata),
        "## Metrics",
        *(_metrics(metadata, sweep, run) if metadata.estimates else ()),
        *(f"**Warning:** {to_markdown(warning)}" for warning in warnings),
        "## Use",
        *_use(metadata, checked),
    ]
    return "\n\n".join(parts) + "\n"


def _rows(pairs: Sequence[tuple[object, str]]) -> list[str]:
    return [f"| {first} | {to_markdown(second)} |" for first, second in pairs]


def _origin(metadata: ModelMetadata, sweep: StoredSweep, run: Run, final: ModelStep) -> str:
    names = [
        # The paths of local weights mean nothing to whoever is given the model.
        f"a checkpoint of {own.weights.backbone.architecture}" if e.weights or e.folder else e.name
        for e, own in sweep.members(run)
    ]
    name = f"an ensemble of {joined(names)}" if len(names) > 1 else names[0]
    licence = "timm states no licence for the pretrained weights. Ask where they came from."
    if metadata.licence:
        licence = f"timm gives the pretrained weights' licence as {to_markdown(metadata.licence)}."
    return (
        f"An image classifier, adapted by adaptsweep from {to_markdown(name)} with the protocol "
        f"{metadata.protocol} and seed {metadata.seed}. {_training(run, final)} {licence}"
    )


def _training(run: Run, final: ModelStep) -> str:
    images = plural(final.train.count, "image")
    if final is run.refit:
        return f"It was refitted on all {images}, after models that saw fewer had been scored."
    scored = f"It is a model that was scored, and was trained on {images}."
    if not run.refit:
        return scored
    return (
        f"{scored} It was not refitted on all {run.refit.train.count:,}: a sweep does that for its "
        "probes, and for its winner if the budget allows and that training succeeds."
    )


def _metrics(metadata: ModelMetadata, sweep: StoredSweep, run: Run) -> list[str]:
    # The estimate takes the place of the score that chose the model.
    chosen_by = metadata.estimate and metadata.estimate.metric
    shown = [name for name in _SHOWN if name in metadata.estimates and name != chosen_by]
    found = [(TITLES[name], with_interval(metadata.estimates[name])) for name in shown]
    sets = sweep.predictions.sets("id", "test", "ood", "anomaly")
    folds = " (each when its fold was held out)" if run.fold is None else f" (fold {run.fold})"
    own = folds if sweep.plan.inputs[0].folds else ""
    roles = {"id": own, "test": "", "ood": " (OOD)", "anomaly": " (anomalies)"}
    sizes = ", ".join(
        f"{to_markdown(s.name)}{roles[s.suite]} {run.evaluation.sets[s.position].images.count:,}"
        for s in sets
    )
    return [
        "\n".join(["| Metric | Value (95% interval) |", "|---|---|", *_rows(found)]),
        f"Images in each set: {sizes}. These are the run's own results, and their intervals count "
        "the noise of the images. Unlike the estimate above, they do not allow for its having been "
        "chosen by them.",
    ]


def _use(metadata: ModelMetadata, checked: str) -> list[str]:
    gives = (
        "logits" if metadata.plain_head else "features, for the linear layer in `head.safetensors`"
    )
    folder = "FOLDER/member-N" if metadata.backbone.members else "FOLDER"
    lines = [
        "`adaptsweep predict FOLDER IMAGES` and `adaptsweep.load_model` do every step. "
        f'After step 5, `timm.create_model("local-dir:{folder}", pretrained=True)` gives the '
        f"{gives}."
    ]
    if checked:
        side = metadata.stored_size
        review = " A third output, `review` (N), is step 8." if metadata.operating_point else ""
        lines.append(
            f"`{ONNX_FILE}` does steps 5 and 6, in float32. It takes uint8 `images` (N, {side}, "
            f"{side}, 3), and gives `probabilities` (N, {len(metadata.classes)}) and "
            f"`anomaly_score` (N).{review} {checked}"
        )
    return lines
