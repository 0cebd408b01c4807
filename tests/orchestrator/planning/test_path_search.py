"""Choosing a convex probe's penalty and text weight, from made-up scores."""

from dataclasses import replace

import pytest

from adaptation.models.backbones import TextTower
from adaptation.steps import TextWeights
from tests.orchestrator.planning.dry_run import INPUTS, drain, record

TOWER = TextWeights(TextTower(arguments={}, quick_gelu=False, digest="t"))


def chosen(accuracies, zero_shot):
    """`accuracies` are by text weight, for two classes. The loss is least at a penalty of 10."""

    def scores(accuracy, loss=1):
        return {"val_accuracy": accuracy, "val_balanced_accuracy": accuracy, "val_loss": loss}

    trials = [
        {"penalty": penalty, "text_weight": weight, **scores(accuracy, abs(penalty - 10))}
        for penalty in (1, 10, 100)
        for weight, accuracy in accuracies.items()
    ]
    result = {"trials": trials, "zero_shot": scores(zero_shot)}

    def outcome(step):
        made = record(step)
        return made.model_copy(update={"result": result}) if step.kind == "path" else made

    convex = "grid={protocols: [LP], seeds: [0]}", "lp={}"
    schedule, _ = drain(*convex, outcome=outcome, inputs=replace(INPUTS, text_tower=TOWER))
    return schedule.graph.runs[0].stages[0].params


@pytest.mark.parametrize(
    ("accuracies", "weight"),
    [
        ({0: 0.9, 0.5: 0.9, 1: 0.895}, 1),
        ({0: 0.9, 0.5: 0.92, 1: 0.9}, 0.5),
        ({0: 0.9, 0.5: 0.88, 1: 0.8}, 0),
    ],
)
def test_the_largest_text_weight_that_costs_next_to_nothing_wins(accuracies, weight):
    assert chosen(accuracies, zero_shot=0.8) == {"penalty": 10, "text_weight": weight}


def test_texts_that_do_little_better_than_chance_get_no_weight():
    assert chosen({0: 0.9, 0.5: 0.9, 1: 0.9}, zero_shot=0.6)["text_weight"] == 0
