from collections import Counter
from dataclasses import replace
from functools import partial

from hypothesis import given
from hypothesis import strategies as st

from adaptation.methods.ft import FineTune
from tests.orchestrator.planning.dry_run import drain, record


def test_the_papers_26_probing_protocols_share_9_probes_a_seed():
    schedule, done = drain()
    firsts = [run.stages[0].step for run in schedule.graph.runs if run.seed == 1]
    probes = [step.key for step in firsts if step.kind == "probe"]
    assert (len(probes), len(set(probes))) == (26, 9)
    # The winners of the searches are not trained again.
    kinds = Counter(step.kind for step in done)
    assert (kinds["probe"], kinds["finetune"]) == (3 * 9 + 4, 3 * 26 + 2 * 5)
    assert (kinds["features"], kinds["evaluate"]) == (4, 102)


@given(st.randoms())
def test_in_any_order_each_step_runs_once_and_after_its_inputs(random):
    small = "grid.augmentations=[mixup]", "grid.seeds=[1, 2]"
    schedule, done = drain(*small, pick=lambda running: random.randrange(len(running)))
    assert sorted(step.key for step in done) == sorted(schedule.graph.steps)
    assert {schedule.run_status(run) for run in schedule.graph.runs} == {"complete"}


def test_an_edit_runs_only_the_new_keys():
    records = drain("grid.seeds=[0]")[0].records
    again = partial(drain, "grid.seeds=[0]", records=records)
    assert not again("name=other", "resources.gpu=1", "precision=bf16")[1]
    assert {getattr(s, "model", s).seed for s in again("grid.seeds=[0, 5]")[1]} == {5}
    assert [step.training.lr for step in again("lp.lr=[0.1, 1, 3, 10, 30, 100]")[1]] == [0.1]
    assert len(again("augmentations.cutout.size=0.3")[1]) == 8
    assert len(again("vat.radius=0.2")[1]) == 7


def test_keys_are_those_that_stored_sweeps_have():
    steps = {str(run.protocol): run.evaluation for run in drain("grid.seeds=[0]")[0].graph.runs}
    assert (
        replace(steps["(LP+vat)+(FT+augmix)"], evaluation_version=1).key
        == "evaluate-50dd341894f5be5758c6"
    )


def test_a_failure_marks_its_dependants_and_all_else_finishes():
    def outcome(step):
        fails = isinstance(step, FineTune) and not step.probe and step.training.lr == 1e-5
        return record(step, status="failed" if fails else "complete")

    schedule, _ = drain("grid.seeds=[0]", outcome=outcome)
    states = {(run.protocol.base, schedule.run_status(run)) for run in schedule.graph.runs}
    assert states == {("LP", "complete"), ("FT", "failed"), ("LP+FT", "complete")}


def test_the_cheapest_decision_goes_first_and_no_run_starts_before_its_own():
    done = drain("grid.seeds=[1]")[1]
    trained = [step for step in done if step.kind in ("probe", "finetune")]
    assert done[0].kind == "hardware"
    assert [step.kind for step in trained if step.seed == 0].count("probe") == 5
    last_probe_tried = max(i for i, s in enumerate(trained) if s.seed == 0 and s.kind == "probe")
    assert all(step.seed == 0 for step in trained[:last_probe_tried])
