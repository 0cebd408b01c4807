import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from adaptation import InputError
from evaluation import pareto_front, recommend
from evaluation.analysis.candidates import Candidates
from evaluation.analysis.classes import ClassRecalls
from evaluation.analysis.plain_tables import PAPER, read_results
from tests.evaluation.analysis.simulation import PAPERS_GRID, runs, scored, simulate

COLUMNS = ["id_accuracy", "mca", "rms_corrupted"]
VALUES = st.tuples(*[st.integers(1, 9).map(lambda tenths: tenths / 10)] * 3)


def results(**rows):
    return pd.DataFrame(rows, COLUMNS).T.reset_index(names="protocol")


def verdicts(advice):
    return advice.protocol, advice.tied, advice.undecided, advice.worse


def test_the_choice_has_the_smallest_worst_regret_and_says_what_it_gives_up():
    table = results(sharp=(0.9, 0.5, 0.1), even=(0.86, 0.66, 0.1), tough=(0.7, 0.7, 0.1))
    advice = recommend(table)
    assert advice.protocol == "even"
    assert "0.040 of ID accuracy to sharp" in advice.text
    assert recommend(table, require=["mca>=0.7"]).protocol == "tough"
    assert recommend(table, objectives=["id_accuracy"]).protocol == "sharp"
    assert recommend(table, margins={"mca": 0.1}).protocol == "sharp"
    assert recommend(table, require=["mca > 0.9"]).protocol is None


def test_a_table_without_a_default_objective_is_told_what_it_could_name():
    advice = recommend(runs("balanced_accuracy", LP=[0.5], FT=[0.6]))
    assert advice.protocol is None
    assert "Name one of balanced_accuracy" in advice.text


def test_a_tiny_gap_does_not_outweigh_nine_points():
    table = results(a=(0.900, 0.80, 0.1), b=(0.902, 0.71, 0.1), c=(0.901, 0.2, 0.1))
    assert recommend(table).protocol == "a"


def test_percentages_give_the_choice_of_their_fractions():
    table = results(sharp=(90, 0.5, 10), even=(86, 0.66, 10), tough=(70, 0.7, 10))
    assert "4.0 points of ID accuracy to sharp" in recommend(table).text


@given(st.lists(VALUES, min_size=1, max_size=8), st.randoms(), st.sampled_from([0.01, 0.3]))
def test_the_choice_ignores_dominated_rows_and_the_order_of_rows(rows, random, margin):
    def choice(table):
        return recommend(table, margins={"mca": margin}).protocol

    table = results(**{f"p{index}": row for index, row in enumerate(rows)})
    poorer = table.assign(protocol=range(len(rows)), mca=table.mca * random.random() * 0.99)
    shuffled = table.sample(frac=1, random_state=random.randrange(100))
    variants = table[pareto_front(table).pareto], pd.concat([poorer, table]), shuffled
    assert set(map(choice, variants)) == {choice(table)}


def test_no_dominated_row_of_the_papers_table_changes_its_winner():
    table = read_results(PAPER).reset_index(drop=True)
    beaten = table.index[~pareto_front(table).pareto]
    winners = {recommend(table.drop(rows)).protocol for rows in ([], beaten, *beaten)}
    assert winners == {recommend(table).protocol}


def test_the_order_of_rows_changes_no_word():
    truths = {"LP": 0.6, "FT": 0.71, "LP+FT": 0.72, "FT+mixup": 0.7}
    tables = simulate(np.random.default_rng(0), truths, 0.05, metrics=COLUMNS[:2])
    shuffled = (table.sample(frac=1, random_state=0) for table in tables)
    assert recommend(*shuffled).text == recommend(*tables).text


def test_each_rival_is_tied_undecided_or_worse():
    steady = np.array([-0.0005, 0, 0.0005])
    table = runs(best=0.9 + steady, twin=0.898 + steady, poor=0.8 + steady, shaky=[0.8, 0.95, 0.85])
    advice = recommend(table)
    assert verdicts(advice) == ("best", ["twin"], ["shaky"], ["poor"])
    assert "(more seeds could settle it): shaky." in advice.text
    assert list(pareto_front(table).verdict) == ["recommended", "tied", "worse", "undecided"]
    assert recommend(table, margins={"id_accuracy": 0.001}).tied == []


@pytest.mark.parametrize(
    ("images", "verdict"), [(4, "undecided"), (100, "undecided"), (900, "tied")]
)
@pytest.mark.parametrize("accuracy", [0.5, 1])
def test_equal_predictions_tie_only_on_enough_images(images, verdict, accuracy):
    right = np.arange(images) < accuracy * images
    advice = recommend(*scored(LP=right, LP_FT=right))
    assert getattr(advice, verdict) == ["LP+FT"]
    assert ("(more images could" in advice.text) == (verdict == "undecided")


def test_one_seed_shows_no_tie_and_no_noise_shows_nothing():
    right = np.arange(900) < 800
    table, contributions = scored(LP=right, LP_FT=right, FT=np.arange(900) < 600)
    lone = recommend(table := table.drop_duplicates(), contributions)
    assert verdicts(lone) == ("LP", [], ["LP+FT"], ["FT"])
    assert "With one seed" in lone.text
    assert "(more seeds could settle it): LP+FT." in lone.text
    bare = recommend(table)
    assert verdicts(bare) == ("LP", [], ["LP+FT", "FT"], [])
    assert bare.estimate.low is None


def test_an_even_trade_off_is_left_to_the_margins():
    seeds = [
        results(a=(0.9 + d, 0.8 - d, 0.1), b=(0.8 - d, 0.9 + d, 0.1)) for d in (-1e-4, 0, 1e-4)
    ]
    advice = recommend(pd.concat(seeds), margins={"mca": 0.01})
    assert advice.undecided == ["b"]
    assert "other margins" in advice.text


def test_the_luckiest_of_many_equals_is_seldom_said_to_lead():
    rng, truths = np.random.default_rng(0), dict.fromkeys(map(str, PAPERS_GRID), 0.8)
    worse = [len(recommend(*simulate(rng, truths, 0.1, images=2000)).worse) for _ in range(15)]
    assert np.mean(worse) / (len(truths) - 1) < 0.05


def test_a_constraint_that_is_met_or_missed_within_noise_is_named():
    tables = scored(LP=np.arange(200) < 164, FT=np.arange(200) < 158, LP_FT=np.arange(200) < 90)
    text = recommend(*tables, require="id_accuracy>=0.8").text
    assert "LP meets id_accuracy >= 0.8 only within noise: 0.820" in text
    assert text.endswith("only within noise: FT.")
    assert "within noise" not in recommend(*tables, require="id_accuracy>=0.6").text


def test_cross_fitting_recontributions_the_winners_luck():
    rng, flattered, fitted = np.random.default_rng(0), [], []
    for _ in range(12):
        tables = simulate(rng, {f"p{i}": 0.7 for i in range(20)}, 0, images=100, seeds=1)
        accuracies = tables[0].id_accuracy
        flattered.append(accuracies.max() - accuracies.mean())
        fitted.append(recommend(*tables).cross_fitted["id_accuracy"] - accuracies.mean())
    assert np.mean(flattered) > 0.03
    assert abs(np.mean(fitted)) < 0.01


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objectives": ["id_acuracy"]}, 'Did you mean "id_accuracy"'),
        ({"objectives": ["ood_accuracy"]}, "no run has ood_accuracy"),
        ({"require": ["mca"]}, "not a constraint"),
        ({"margins": {"mac": 0.1}}, 'Did you mean "mca"'),
        ({"margins": {"mca": 0}}, "should be a gap"),
        ({"margins": {"mca": 2}}, "write 0.01"),
    ],
)
def test_a_bad_preference_is_refused(options, cause):
    with pytest.raises(InputError, match=cause):
        pareto_front(results(a=(1, 1, 1)), **options)


def test_a_neglected_class_and_a_scarce_one_are_named():
    rows = [("LP", "cat", 0.9, 50), ("LP", "lynx", 0, 20), ("LP", "puma", 1, 3)]
    rows += [("FT", "lynx", 0.05, 20), ("FT", "lynx", 0.3, 20), ("LP+FT", "lynx", 0.3, 20)]
    details = pd.DataFrame(rows, columns=["protocol", "class_name", "value", "n"])
    details = details.assign(suite="id", metric="recall")
    recalls = ClassRecalls(details, ["cat", "lynx", "puma", "ox"])
    lp, ft, both = (recalls.neglected(Candidates(details), row) for row in range(3))
    assert lp.startswith('LP never predicts the right class for "lynx" (0 of')
    assert 'almost never predicts the right class for "lynx" (1 to 6 of' in ft
    assert both is None
    assert 'judge "ox" (0), "puma" (3).' in recalls.scarce()[0]


def test_a_class_of_many_images_in_few_groups_is_scarce():
    rows = [("cat", "recall", 1), ("cat", "groups", 30), ("ox", "recall", 0), ("ox", "groups", 2)]
    details = pd.DataFrame(rows, columns=["class_name", "metric", "value"]).assign(suite="id", n=60)
    assert 'groups to judge "ox" (2).' in ClassRecalls(details, ["cat", "ox"]).scarce()[0]


def test_calibration_is_judged_after_the_temperature_where_the_runs_have_that():
    runs = pd.DataFrame({"protocol": ["a", "b"], "rms_corrupted": [0.3, 0.2]})
    assert recommend(runs).protocol == "b"
    assert recommend(runs.assign(rms_corrupted_scaled=[0.1, 0.15])).protocol == "a"
