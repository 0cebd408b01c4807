import shutil

import pandas as pd
import pytest

from orchestrator.execution.retries import Dispatcher, TrialOutcome
from orchestrator.planning.budget import Budget
from orchestrator.results.reader import Output
from orchestrator.store.lease import leased
from orchestrator.store.location import Location
from orchestrator.worker.run_step import run_step
from tests.support import (
    cli,
    command,
    cpu_workspace,
    planned,
    refusal,
    run_here,
    table,
    untimed,
    write_sweep,
)

TRAINING = {"probe", "finetune", "interpolate"}


def contents(folder, pattern="**/*"):
    files = (file for file in folder.glob(pattern) if file.is_file())
    return {str(file.relative_to(folder)): file.read_bytes() for file in files}


def held_models(out):
    files = [*out.glob("store/steps/*/model.safetensors"), *out.glob("store/steps/*/head.*")]
    return {file.parent.name.partition(".")[0] for file in files}


def test_a_dry_run_changes_nothing(swept, out):
    assert "Would free" in cli("clean", out, "--dry-run").stdout
    assert contents(out) == contents(swept.out)


def test_the_fronts_models_stay(out):
    cli("clean", out)
    results, front = table(out, "results"), table(out, "summary").query("pareto").protocol
    assert held_models(out) == set(results.model_key[results.protocol.isin(front)])


def test_cleaning_twice_removes_no_more(out):
    cli("clean", out)
    once = contents(out)
    assert "nothing to free" in cli("clean", out).stdout
    assert contents(out) == once


def test_with_one_model_left_every_answer_is_as_it_was(swept, out, tmp_path):
    cli("clean", out, "--keep", "recommended")
    assert len(held_models(out)) == 1
    for name in contents(out, "*.*"):
        (out / name).unlink()
    assert run_here(swept.file, out, report=True) == []
    assert contents(out, "*.*") == contents(swept.out, "*.*")
    for name, each in {"before": swept.out, "after": out}.items():
        cli("export", each, "--to", tmp_path / name)
    assert contents(tmp_path / "after") == contents(tmp_path / "before")


@pytest.mark.slow
def test_export_says_how_a_removed_model_is_made_again(swept, out, tmp_path):
    protocol = next(p for p in ("LP+FT", "WiSE(LP+FT)") if f"({p})." not in swept.stdout)
    cli("export", out, protocol, "--to", tmp_path / "before")
    cli("clean", out, "--keep", "recommended")
    said = refusal("export", out, protocol, "--to", tmp_path / "after")
    assert not (tmp_path / "after").exists()
    assert "no step probe-0" in refusal("run", swept.file, "--out", out, "--retrain", "probe-0")
    command("run", swept.file, "--out", out, *said.split()[-2:])
    cli("export", out, protocol, "--to", tmp_path / "after")
    assert contents(tmp_path / "after") == contents(tmp_path / "before")


@pytest.fixture(scope="module")
def small(data, tmp_path_factory):
    """(sweep file, output, cleaned output) for LP and LP+FT, of which LP is recommended."""
    folder = tmp_path_factory.mktemp("small")
    changes = {"grid": {"protocols": ["LP", "LP+FT"]}, "objectives": ["cka_id"]}
    file = write_sweep(folder / "s.yaml", data, ft={"lr": [0.001, 0.003]}, **changes)
    run_here(file, folder / "out")
    cli("clean", shutil.copytree(folder / "out", folder / "cleaned"))
    return file, folder / "out", folder / "cleaned"


@pytest.mark.parametrize(
    ("change", "trained"),
    [("data.ood=[shift]", 1), ("anomaly.false_alarms=0.2", 0), ("grid.include=[WiSE(LP+FT)]", 2)],
)
def test_an_edit_trains_again_only_the_removed_models_that_it_needs(
    small, tmp_path, change, trained
):
    file, whole, cleaned = small[0], *(shutil.copytree(f, tmp_path / f.name) for f in small[1:])
    run_here(file, whole, [change])
    assert sum(step.kind in TRAINING for step in run_here(file, cleaned, [change])) == trained
    pd.testing.assert_frame_equal(untimed(whole), untimed(cleaned))


def test_a_model_that_is_retrained_with_another_result_is_evaluated_again(small, tmp_path):
    out = shutil.copytree(small[2], tmp_path / "out")
    run = table(out, "results").set_index("protocol").loc["LP+FT"]
    record = (store := Output(str(out)).store).record(run.model_key)
    other = {name: file._replace(sha256="0") for name, file in record.files.items()}
    store.put(record.model_copy(update={"files": other}))  # As if another machine had trained it.

    ingest, store, schedule = planned(small[0], out)
    schedule.ask_for([run.model_key])
    dispatcher, step = Dispatcher(schedule, store, ingest, Budget()), schedule.start()
    dispatcher.handle_outcome(step.key, TrialOutcome("lost"))  # The old record is no success.
    assert schedule.start() is step
    run_step(step, cpu_workspace(store, tmp_path / "scratch"), "here", 60)
    dispatcher.handle_outcome(step.key, TrialOutcome("recorded"))
    score = schedule.start()
    assert score.key == run.evaluation_key
    assert not any(store.record(p.key) for p in score.substeps)


def test_the_steps_of_deleted_earlier_results_go_and_the_users_files_stay(small, tmp_path):
    out = shutil.copytree(small[1], tmp_path / "out")
    old = table(out, "results").set_index("protocol").loc["LP+FT"]
    (folder,) = out.glob(f"store/steps/{old.model_key}.*")
    own = [out / "model.safetensors", out / "store/steps/mine/a.npy", folder / "notes.txt"]
    run_here(small[0], out, ["grid.protocols=[LP]"])
    shutil.rmtree(out / "earlier")
    for file in own:
        file.parent.mkdir(exist_ok=True)
        file.write_text("mine")
    (out / f"store/checkpoints/{old.model_key}").write_text("paused")
    shutil.copytree(folder, folder.with_suffix(".00000000"), ignore=shutil.ignore_patterns("*.txt"))
    assert "no result needs" in cli("clean", out).stdout
    cli("clean", out)
    assert all(file.exists() for file in own)
    assert not list(out.glob(f"**/{old.evaluation_key}*"))
    assert list(out.glob(f"**/{old.model_key}*")) == [folder]
    assert run_here(small[0], out, ["grid.protocols=[LP]"]) == []


def test_an_unfinished_sweep_keeps_what_it_may_go_on_to(small, tmp_path):
    out, wider = shutil.copytree(small[1], tmp_path / "out"), ["ft.lr=[0.001, 0.003, 1e12]"]
    planned(small[0], out, wider)
    assert "unfinished" in cli("clean", out, "--keep", "recommended").stdout
    assert [step.training.lr for step in run_here(small[0], out, wider)] == [1e12]


def test_it_refuses_while_a_driver_is_at_work(swept, out):
    with leased(Location(str(out)), list):
        assert "is running" in refusal("clean", out)
    assert held_models(out) == held_models(swept.out)


@pytest.mark.parametrize("changes", range(1, 5))
def test_it_can_be_killed_after_any_change(small, tmp_path, monkeypatch, changes):
    out, left = shutil.copytree(small[1], tmp_path / "out"), [changes]

    def dying_after(change):
        def dying(location, name, *content):
            change(location, name, *content)
            left[0] -= name.startswith(("store/steps", "store/records"))
            if not left[0]:
                left[0] = -1
                raise KeyboardInterrupt

        return dying

    with monkeypatch.context() as patch:
        patch.setattr(Location, "remove", dying_after(Location.remove))
        patch.setattr(Location, "write", dying_after(Location.write))
        cli("clean", out, status=130)
    assert planned(small[0], shutil.copytree(out, tmp_path / "resumed"))[2].done
    cli("clean", out)
    assert contents(out / "store") == contents(small[2] / "store")


def test_a_models_distances_go_with_it_and_come_back_with_it(data, tmp_path):
    changes = {"grid": {"protocols": ["LP", "FT"]}, "objectives": ["cka_id"]}
    file = write_sweep(tmp_path / "s.yaml", data, anomaly={"score": "knn"}, **changes)
    run_here(file, out := tmp_path / "out")
    cli("clean", out)
    assert len(list(out.glob("store/steps/reference-*"))) == 1
    assert run_here(file, out) == []
    schedule, run = planned(file, out)[2], table(out, "results").iloc[1]
    schedule.ask_for([run.model_key])
    assert schedule.evaluations_missing_substeps() == {run.evaluation_key}
