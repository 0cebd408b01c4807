"""Planning the paper's sweep with made-up records in place of the work."""

from dataclasses import replace

from adaptation.models.backbones import Backbone
from adaptation.steps import Images, Weights
from evaluation.metrics.definitions import METRICS
from orchestrator.planning.decisions import usable
from orchestrator.planning.generated_sets import Corrupted
from orchestrator.planning.graph import planner
from orchestrator.planning.inputs import BackboneInputs
from orchestrator.planning.schedule import Schedule
from orchestrator.spec.reader import read_sweep
from orchestrator.store.records import Record
from tests.support import SWEEPS

BACKBONE = Backbone(
    architecture="resnet50",
    arguments={},
    image_size=224,
    mean=(0.5,) * 3,
    std=(0.25,) * 3,
    features=2048,
    has_batchnorm=True,
    digest="0",
)
TRAIN, VALIDATION, TEST = (Images(name, 100, 32, ("a", "b")) for name in "xyz")
SETS = (
    ("validation", "v", VALIDATION),
    ("id", "t", TEST),
    ("corruption", "c", Corrupted(TEST, "fog")),
)
INPUTS = BackboneInputs(Weights(BACKBONE), TRAIN, VALIDATION, SETS, None)


def record(step, accuracy=0.8, loss=None, status="complete"):
    """By default, the higher the learning rate, the lower the loss."""
    loss = loss or -getattr(getattr(step, "training", None), "lr", 0)
    result = {"precision": "bf16", "val_accuracy": accuracy, "val_loss": loss, "val_count": 100}
    if step.kind == "validate":
        result = {"val_balanced_accuracy": accuracy, "val_balanced_loss": loss}
    if step.kind in ("preview", "evaluate", "latency"):
        result = {"metrics": dict.fromkeys(METRICS, accuracy)}
    return Record(key=step.key, status=status, result=result)


def scheduled(*overrides, records=(), inputs=INPUTS):
    """Of the paper's sweep. Its backbones differ only in their digests, which are their places."""
    sweep = read_sweep(SWEEPS / "paper.yaml", overrides)
    backbones = (
        BACKBONE.model_copy(update={"digest": str(i)}) for i in range(len(sweep.backbones))
    )
    each = [replace(inputs, weights=Weights(backbone)) for backbone in backbones]
    return Schedule(planner(sweep, each), dict(records))


def drain(*overrides, pick=lambda running: 0, outcome=record, slots=3, **options):
    """Finish the paper's sweep, a few steps at a time. Returns its schedule and the steps done."""
    schedule, running, done = scheduled(*overrides, **options), [], []
    while not schedule.done:
        while len(running) < slots and (step := schedule.start()):
            assert all(usable(schedule.records, needed.key) for needed in step.inputs)
            running.append(step)
        done.append(step := running.pop(pick(running)))
        schedule.finish(outcome(step))
    return schedule, done
