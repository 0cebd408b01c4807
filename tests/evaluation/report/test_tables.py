import pandas as pd

from evaluation import aggregate, pareto_front, plot_pareto
from evaluation.analysis.candidates import Candidates
from evaluation.analysis.plain_tables import PAPER, read_results
from evaluation.report.style import to_svg
from evaluation.report.tables import paper_rows, scores_table

NAMES = ["=1+1", r"a_b & 5% \x $y$", "<b>|*x*"]
RESULTS = pd.DataFrame({"protocol": NAMES, "mca": [0.1, 0.3, 0.2], "id_accuracy": [0.3, 0.1, 0.2]})


def test_names_stay_text_in_every_format():
    candidates = Candidates(RESULTS)
    files = scores_table(candidates, candidates.named(aggregate(RESULTS)), NAMES, ["mca"]).files()
    assert files["csv"].splitlines()[1].startswith("'=1+1,0.1")
    assert r"a\_b \& 5\% \textbackslash{}x \$y\$ & \textbf{0.300} \\" in files["tex"]
    assert r"| \<b\>\|\*x\* | *0.200* |" in files["md"]
    svg = to_svg(plot_pareto(pareto_front(RESULTS))).decode()
    assert "&lt;b&gt;" in svg
    assert "$y$" in svg


def test_the_papers_protocols_fall_into_the_papers_tables():
    paper = read_results(PAPER).assign(backbone="moco")
    first, second, third = paper_rows(Candidates(paper).named(paper))
    assert first == ["LP", "FT", "LP+FT"]
    assert len(second) == 15
    assert {"FT+augmix", "LP+(FT+randaug)", "(LP+vat)+FT"} <= set(third)
    assert "FT+cutmix" not in third
