"""The registry and the gate, through whole runs."""

import json
from pathlib import Path

import pytest

import stagetune
from stagetune.training.pipeline.parts import Dates
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.exporting import export_model
from stagetune.training.registry.locate import locate_model
from stagetune.training.registry.registry import Change
from tests.support.facts import tells
from tests.support.runs import Recorder, plan_of, ran, run_inline, stage
from tests.support.toy import write_rows

GOOD, BAD = "predictor.steps=100", "predictor.steps=2"


def test_the_verdict_counts_the_models_tried_on_this_test(toy):
    first = run_inline(toy, "retention.models=1")
    assert tells(first.verdict[-1], "1 model", "tried", "samples")
    run_inline(toy, BAD, "retention.models=1")
    for _ in range(2):  # a retired version counts, and a rerun is no new try
        assert tells(run_inline(toy, GOOD, "retention.models=1").verdict[-1], "3 models", "tried")


@pytest.mark.parametrize(
    ("period", "shared"),
    [
        (("2024-01-08", "2024-04-05"), True),
        (("2024-03-29", "2024-06-28"), True),
        (("2024-03-29 10:00", "2024-06-28"), False),
    ],
)
def test_forecasts_share_a_test_while_their_periods_overlap(period, shared):
    ours, theirs = (Dates(trained_until=None, tested=tested) for tested in (("2024-01-01", "2024-03-29"), period))
    assert ours.shares_test(theirs) == theirs.shares_test(ours) == shared


def test_a_better_model_is_promoted_and_a_worse_one_is_a_successful_run_that_says_why(toy):
    first, better, worse = run_inline(toy), run_inline(toy, GOOD), run_inline(toy, BAD)
    assert [(r.version, r.champion, r.promoted) for r in (first, better, worse)] == [
        (1, 1, True),
        (2, 2, True),
        (3, 2, False),
    ]
    assert (better.versus, worse.versus) == ({"champion": "better"}, {"champion": "worse"})
    assert worse.metrics["champion"] == better.metrics["model"]
    assert "does not replace version 2" in worse.verdict[-1]
    assert worse.error is None


def test_a_rerun_repeats_the_verdict_and_changes_nothing(toy):
    run_inline(toy)
    first = run_inline(toy, GOOD)
    events = plan_of(toy).registry.state().events
    again = run_inline(toy, GOOD)
    assert (ran(again), again.promoted, plan_of(toy).registry.state().events) == ([], False, events)
    assert (again.verdict, again.metrics, again.report) == (first.verdict, first.metrics, first.report)


def test_confidence_decides_and_a_challenger_is_judged_once(toy):
    run_inline(toy, GOOD)
    assert not run_inline(toy, BAD).promoted
    assert not run_inline(toy, BAD, "promote.confidence=1e-9").promoted
    close = ("predictor.steps=100", "predictor.clip=0.99")
    assert run_inline(toy, *close, "promote.confidence=1e-9").promoted


def test_a_rerun_does_not_undo_a_rollback(toy):
    run_inline(toy)
    run_inline(toy, GOOD)
    registry = plan_of(toy).registry
    registry.roll_back()
    result = run_inline(toy, GOOD)
    assert (result.champion, result.promoted) == (1, False)
    assert "was rolled back" in result.verdict[-1]
    with pytest.raises(stagetune.InputError, match="no earlier champion"):
        registry.roll_back()
    registry.promote(2)
    assert run_inline(toy, GOOD).champion == 2


def test_a_rerun_does_not_undo_a_choice_made_by_hand(toy):
    run_inline(toy)
    run_inline(toy, GOOD)
    plan_of(toy).registry.promote(1)
    assert run_inline(toy, GOOD).champion == 1


def test_with_promotion_off_a_model_is_registered_and_no_more(toy):
    result = run_inline(toy, "promote.enabled=false")
    assert (result.version, result.champion) == (1, None)
    assert run_inline(toy).promoted


def test_a_pretrained_start_must_be_beaten_or_it_becomes_the_champion(toy):
    pretrained = f"predictor.init={run_inline(toy, 'name=pretraining').model}"
    harmed = run_inline(toy, pretrained, "predictor.learning_rate=3", BAD)
    assert (harmed.versus, harmed.promoted, harmed.champion) == ({"initial": "worse"}, False, 2)
    assert "Fine-tuning made the predictor worse" in harmed.warnings[0]
    assert plan_of(toy).champion.is_initial
    assert ran(run_inline(toy, pretrained, "predictor.learning_rate=3", BAD)) == []

    helped = run_inline(toy, pretrained, GOOD, "name=helped")
    assert (helped.versus, helped.promoted, helped.champion) == ({"initial": "better"}, True, 1)


def test_a_warm_start_keeps_its_parent_until_the_data_changes_or_a_rollback(toy):
    def weekly():
        result = run_inline(toy, "warm_start=true")
        return ran(result), plan_of(toy).registry.version(result.version).parent

    assert weekly()[1] is None
    assert weekly() == ([], None)
    write_rows(toy.parent, 450)
    assert weekly() == (["cache-data", "probe-batch-size", "finetune-predictor", "validate", "validate-champion"], 1)
    assert plan_of(toy).champion.number == 2
    assert weekly() == ([], 1)
    write_rows(toy.parent, 500)
    assert weekly()[1] == 2
    plan_of(toy).registry.promote(3)
    plan_of(toy).registry.roll_back()
    plan_of(toy).registry.roll_back()
    assert weekly()[1] == 1


def test_a_champion_that_changes_during_a_run_is_not_judged_unseen(toy):
    run_inline(toy)
    run_inline(toy, BAD)
    registry = plan_of(toy).registry
    result = run_inline(toy, GOOD, observers=[Recorder(lambda *_: registry.promote(2))])
    assert (result.promoted, result.champion) == (False, 2)
    assert run_inline(toy, GOOD).promoted


def test_a_writer_that_loses_the_race_decides_again(toy):
    run_inline(toy)
    run_inline(toy, BAD)
    ours, theirs, seen = plan_of(toy).registry, plan_of(toy).registry, []

    def decide(state):
        seen.append(state.champion.number)
        theirs.promote(2)
        return Change(new_champion=1)

    ours.change(decide)
    assert (seen, theirs.state().champions) == ([1, 2], [2, 1])


def test_an_export_stands_alone_with_its_lineage(toy, tmp_path):
    result = run_inline(toy)
    export_model(locate_model(RECIPES, toy), tmp_path / "out")
    lineage = json.loads((tmp_path / "out/stagetune.json").read_text())["version"]
    assert (lineage["number"], lineage["metrics"]) == (1, result.metrics["model"])
    assert lineage["config"]["predictor"]["steps"] == 20
    assert (tmp_path / "out/model.safetensors").read_bytes() == Path(result.model, "model.safetensors").read_bytes()
    with pytest.raises(stagetune.InputError, match="already exists"):
        export_model(locate_model(RECIPES, toy), tmp_path / "out")


def test_a_name_keeps_to_one_recipe(toy):
    run_inline(toy)
    with pytest.raises(stagetune.InputError, match=r"already has tests\.support\.toy:RECIPE models"):
        plan_of(toy, "recipe=kronos")


@pytest.mark.charts
def test_the_report_is_self_contained_and_keeps_names_as_text(toy):
    name = "<img src=x onerror=alert(1)>.json"
    write_rows(toy.parent, name=name)
    result = run_inline(toy, f"data.path={toy.parent / name}")
    page = Path(result.report).read_text()
    assert "&lt;img src=x" in page
    assert page.count("<img") == page.count('src="data:image/png') == 2
    assert page.index("It is the champion") < page.index("Comparison") < page.index("Loss curves")
    assert stage(result, "promote").summary == "version 1 promoted"


def test_an_objection_bars_a_model_that_wins_on_the_deciding_metric(toy, monkeypatch):
    run_inline(toy)
    recipe = type(plan_of(toy).recipe)
    compare = recipe.compare
    monkeypatch.setattr(recipe, "compare", lambda *given: compare(*given).model_copy(update={"objections": ["tact"]}))
    result = run_inline(toy, GOOD, "promote.confidence=1e-9")
    assert (result.promoted, result.champion, result.versus) == (False, 1, {"champion": "worse"})
    assert tells(result.verdict[0], "worse", "tact", "champion")
    assert tells(result.verdict[-1], "not replace", "version 1", "worse", "tact")


@pytest.mark.parametrize("rival", ["champion", "starting model"])
def test_a_refusal_for_want_of_evidence_stands_only_until_there_is_some(toy, monkeypatch, rival):
    first = run_inline(toy, BAD)
    settings = (GOOD,) if rival == "champion" else (GOOD, "name=next", f"predictor.init={first.model}")
    with monkeypatch.context() as patch:
        patch.setattr(type(plan_of(toy).recipe), "compare", lambda *_: Comparison(probability=None, detail="Too few."))
        assert not run_inline(toy, *settings).promoted
        events = plan_of(toy, *settings).registry.state().events
        assert "too little evidence" in run_inline(toy, *settings).verdict[-1]
        assert plan_of(toy, *settings).registry.state().events == events
    assert [run_inline(toy, *settings).promoted for _ in range(2)] == [True, False]
