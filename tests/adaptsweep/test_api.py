import re
import subprocess
import sys

import nbclient
import nbformat
import pytest

import adaptation
import adaptsweep
import evaluation
from tests.support import frame_of, run_here, table, tiny_sweep, write_classes, write_sweep


@pytest.fixture(scope="module")
def done(data, tmp_path_factory):
    """(a sweep as a mapping, its finished output)"""
    folder = tmp_path_factory.mktemp("done")
    changes = {"data": {"ood": ["shift"]}, "grid": {"protocols": ["LP", "FT"]}}
    run_here(write_sweep(folder / "sweep.yaml", data, **changes), folder / "out", report=True)
    return tiny_sweep(data, **changes), folder / "out"


def test_importing_and_loading_need_neither_torch_nor_ray(done):
    code = "import sys, adaptsweep; repr(adaptsweep.load(sys.argv[1])); adaptsweep.run\n"
    code += "print(sorted({'torch', 'ray', 'matplotlib'} & set(sys.modules)))"
    assert subprocess.check_output([sys.executable, "-c", code, done[1]], text=True) == "[]\n"


def test_it_has_the_names_of_the_other_packages():
    for package in (adaptation, evaluation):
        for name in package.__all__:
            assert getattr(adaptsweep, name) is getattr(package, name)
            assert name in dir(adaptsweep)


def test_a_dataframe_resumes_the_sweep_that_a_file_ran_on_the_same_images(done, data):
    sweep, out = done
    before = adaptsweep.load(out)
    frames = {name: frame_of(data / name) for name in ("train", "test")}
    after = adaptsweep.run(sweep | {"data": sweep["data"] | frames}, out)
    assert after.steps.equals(before.steps)
    assert after.runs.equals(table(out, "results"))
    assert after.details.equals(table(out, "details"))


def test_results_give_the_recommendation_that_they_show(done):
    results = adaptsweep.load(done[1].as_uri())
    advice = results.recommend()
    plain = evaluation.recommend(results.runs, results.contributions)
    assert (advice.protocol, advice.estimate.value) == (plain.protocol, plain.estimate.value)
    assert advice.text in " ".join(repr(results).split())
    assert results.recommend(objectives="ood_accuracy", require="id_accuracy>1").protocol is None
    assert list(results.pareto_front(objectives=["cka_id"]).pareto) == [True, False]


def test_text_in_the_results_stays_text_in_a_notebook(done):
    results = adaptsweep.load(done[1])
    results.runs["protocol"] = "<i>" + results.runs.protocol
    assert "&lt;i&gt;LP" in results._repr_html_()
    assert "<i>" not in results._repr_html_()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: adaptsweep.run(["resnet18"]), "a list is no sweep"),
        (lambda: adaptsweep.run("absent.yaml"), "absent.yaml: No such file"),
        (lambda: adaptsweep.run({"backbone": "resnet18"}), "data: this key is required"),
        (lambda: adaptsweep.run({"backbone": "x", "data": {"trian": "."}}), 'mean "train"'),
        (lambda: adaptsweep.run({"backbone": print, "data": {"train": "."}}), "backbone: should"),
        (lambda: adaptsweep.load("nowhere"), "holds no sweep"),
        (lambda: adaptsweep.load(None), "is no output"),
    ],
)
def test_bad_input_raises_input_error_and_writes_nothing(call, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(adaptsweep.InputError, match=re.escape(message)):
        call()
    assert not any(tmp_path.iterdir())


@pytest.mark.slow
def test_a_notebook_goes_from_a_dataframe_to_a_recommendation_and_a_plot(data, tmp_path):
    write_classes(tmp_path / "photos", ["a", "b", "c"], 20)
    sweep = tiny_sweep(data, data={"ood": ["shift"]}, lp={"lr": [0.003, 0.03]})
    cells = [
        f"""
        from pathlib import Path
        import pandas as pd
        import adaptsweep
        paths = sorted(Path("photos").absolute().glob("*/*.png"))
        frame = pd.DataFrame({{"path": paths, "label": [path.parent.name for path in paths]}})
        sweep = {sweep!r}
        sweep["data"]["train"] = frame
        """,
        "results = adaptsweep.run(sweep)",
        "results",
        "print(results.recommend().text)",
        "results.plot_pareto()",
    ]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.execute(notebook, cwd=tmp_path, kernel_name="python3", timeout=600)

    _, running, (shown,), (advice,), (plot,) = (cell.outputs for cell in notebook.cells)
    (bar,) = (output.data["text/html"] for output in running if "data" in output)
    assert re.search(r'<progress value="1.000".* (\d+) of \1 steps done', bar)
    printed = "".join(output.text for output in running if "text" in output).splitlines()
    # timm imports tqdm, and a slow start counts the images.
    (warning,) = (line for line in printed if not re.search(r"tqdm|^\w+ images: |^Each ", line))
    assert "Warning: LP chose" in warning
    assert "<table" in shown.data["text/html"]
    assert "LP+FT" in shown.data["text/html"]
    assert advice.text.startswith("Best model: ")
    assert plot.data["image/png"].startswith("iVBOR")
    assert (tmp_path / "runs/sweep/report.html").exists()
