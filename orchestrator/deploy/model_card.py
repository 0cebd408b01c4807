"""The model card: a page for people that goes with an exported model."""

from collections.abc import Sequence
from pathlib import Path

from adaptation.errors import plural
from adaptation.inference.exported import member_folders
from adaptation.inference.metadata import ModelMetadata
from adaptation.methods.model_step import ModelStep
from adaptation.models.backbones import Backbone
from adaptation.settings import ValueRange
from evaluation.analysis.estimates import TITLES, with_interval
from evaluation.analysis.expectation import expectation_in_words
from evaluation.formatting import joined, to_markdown
from orchestrator.planning.run import Run
from orchestrator.results.stored_sweep import StoredSweep

ONNX_FILE = "model.onnx"
_SQUARING = {
    "crop": "Crop the largest square from its centre, and resize that to {} px",
    "pad": "Resize its longer side to {} px, and centre it on a grey (128) square",
    "squash": "Resize both of its sides to {} px",
}
_DEPTHS = {
    "bit_depth": "If it has more, scale it from the fewest of 10, 12, 14 and 16 bits that hold it.",
    "each_image": "Stretch deeper grey over its own range, and take the top 8 bits of colour.",
}
_SHOWN = [name for name in TITLES if not name.startswith("cka")]


def model_card(
    metadata: ModelMetadata,
    sweep: StoredSweep,
    run: Run,
    final: ModelStep,
    warnings: Sequence[str],
    checked: str,
) -> str:
    """Return the card of a run's `final` model, as Markdown.

    `checked` describes the ONNX file's check, if there is one.
    """
    parts = [
        f"# {to_markdown(sweep.plan.sweep.name)}",
        *([f"**{expectation_in_words(metadata.estimate)}**"] if metadata.estimate else ()),
        _origin(metadata, sweep, run, final),
        "## Classes",
        "\n".join(["| Output | Class |", "|---:|---|", *_rows(list(enumerate(metadata.classes)))]),
        "## Preprocessing",
        _preprocessing(metadata),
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


def _preprocessing(metadata: ModelMetadata) -> str:
    side, members = metadata.stored_size, metadata.backbone.members
    scaling = _scaling(metadata.backbone, side)
    if members:
        places = member_folders(Path(), metadata.backbone)
        each = zip(places, members, strict=True)
        scaling = "Give it to each member, and add up their logits." + "".join(
            f"\n   - `{place}`: {_scaling(member, side)}" for place, member in each
        )
    return (
        f"1. Turn the image upright, and into 8-bit RGB. {_depth(metadata.value_range)}\n"
        f"2. {_SQUARING[metadata.fit].format(side)}, with Pillow's bilinear filter.\n"
        f"3. {scaling}\n"
        f"4. Divide the logits by the temperature, {metadata.temperature:.4g}, before the "
        f"softmax.\n5. {_flagging(metadata)}"
    )


def _scaling(backbone: Backbone, side: int) -> str:
    mean, std = (", ".join(f"{v:g}" for v in each) for each in (backbone.mean, backbone.std))
    size = backbone.image_size
    resize = f" Resize it to {size} px ({backbone.interpolation})." if size != side else ""
    return f"Scale it to 0 to 1, subtract ({mean}) and divide by ({std}).{resize}"


def _depth(value_range: ValueRange) -> str:
    if isinstance(value_range, str):
        return _DEPTHS[value_range]
    low, high = value_range
    return f"If it has more than 8 bits, scale {low:g} to 0 and {high:g} to 255, and clip."


def _flagging(metadata: ModelMetadata) -> str:
    if metadata.anomaly_threshold is None:
        return "Flag no image as an anomaly: there were too few validation images for a threshold."
    meaning = " That is minus the log-odds of its top class, before scaling."
    return (
        f"Flag the image as an anomaly if its {metadata.anomaly_score} score is above "
        f"{metadata.flag_above:.6g}.{meaning if metadata.anomaly_score == 'msp' else ''}"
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
        f'After step 3, `timm.create_model("local-dir:{folder}", pretrained=True)` gives the '
        f"{gives}."
    ]
    if checked:
        side = metadata.stored_size
        lines.append(
            f"`{ONNX_FILE}` does steps 3 and 4, in float32. It takes uint8 `images` (N, {side}, "
            f"{side}, 3), and gives `probabilities` (N, {len(metadata.classes)}) and "
            f"`anomaly_score` (N). {checked}"
        )
    return lines
