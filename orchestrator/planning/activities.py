"""Saying what a running step is for, in the user's words."""

from adaptation.keys import Step
from adaptation.methods.cross_validation import stored_model
from adaptation.steps import Features
from evaluation.analysis.candidates import candidate_name
from orchestrator.planning.graph import Graph
from orchestrator.planning.path_search import PathSearch
from orchestrator.planning.search import Search

_OF_KINDS = {
    "hardware": "starting",
    "corrupted": "corrupting images",
    "sampled": "corrupting images",
    "text": "reading the class names",
}


def activity(step: Step, graph: Graph) -> str:
    """Return a phrase such as "training LP+FT on dinov2"."""
    several = len({run.backbone for run in graph.runs}) > 1
    for run in graph.runs:
        if isinstance(step, Features) and step.network.weights.key == run.model.network.weights.key:
            return f"extracting features with {run.backbone}"
        if step.key == run.latency.key:
            return f"timing {run.backbone}"
        purposes = {
            "training": (run.model, *(stored_model(stage.step) for stage in run.stages[-1:])),
            "evaluating": (run.clean_eval, *run.final_steps),
            "refitting": run.refit_steps,
        }
        for verb, steps in purposes.items():
            if not run.awaits and any(each.key == step.key for each in steps):
                return f"{verb} {candidate_name(str(run.protocol), run.backbone, several)}"
    for search in graph.open:
        if isinstance(search, PathSearch) and step.key == search.path.key:
            return (
                f"choosing the penalty of {candidate_name(search.base, search.backbone, several)}"
            )
        if isinstance(search, Search):
            for params, _, model, validation_step in search.trials:
                if step.key in (model.key, validation_step.key):
                    settings = (f"{key} {value}" for key, value in params.items() if value)
                    return f"trying {search.name} at {' and '.join(settings)}"
    return _OF_KINDS.get(step.kind, step.kind)
