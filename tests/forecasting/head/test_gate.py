"""The gate judges the close, the range and the volume together."""

import shutil
from pathlib import Path

import pytest

from stagetune.training.forecasting.model.targets import TARGETS
from stagetune.training.forecasting.scoring.evaluation import compare
from stagetune.training.forecasting.scoring.outcomes import quantile_columns_of
from tests.forecasting.head.support import scored, write_without_backbone
from tests.forecasting.made_up import market
from tests.support.facts import tells
from tests.support.runs import plan_of, run_inline, stage

pytestmark = pytest.mark.xdist_group("market")


@pytest.fixture
def against_itself(market_run, tmp_path):
    """Compares the run with itself, after each named target's errors are multiplied by a factor."""
    validated = Path(stage(market_run[1], "validate").path)

    def compared(**factors):
        table = scored(market_run[1])
        for name, factor in factors.items():
            outcomes = table["outcome" if name == "close" else f"{name}_outcome"]
            for column in quantile_columns_of(TARGETS[name]).values():
                table[column] = (outcomes + factor * (table[column] - outcomes)).clip(lower=0)
        shutil.copytree(validated, tmp_path / "ours", copy_function=shutil.copyfile, dirs_exist_ok=True)
        table.to_parquet(tmp_path / "ours/forecasts.parquet")
        return compare(tmp_path / "ours", validated)

    return compared


def test_better_sizes_win_with_the_same_close_and_worse_ones_lose(against_itself):
    better = against_itself(range=0.9, volume=0.9)
    assert (better.verdict, better.targets["close"].change) == ("better", 0)
    assert better.change == pytest.approx(sum(each.change for each in better.targets.values()) / 3)
    assert against_itself(close=0.99, volume=1.2).verdict == "worse"


def test_no_gain_in_the_sizes_makes_up_for_a_close_that_is_clearly_worse(against_itself):
    comparison = against_itself(close=1.02, range=0.5, volume=0.5)
    assert comparison.probability > 0.99
    assert comparison.objections
    assert comparison.verdict != "better"


@pytest.mark.slow
def test_a_head_replaces_a_champion_without_one_and_not_the_other_way_round(config):
    named = ("name=gate", "promote.refit=false")
    run_inline(config, *named, "head.steps=0")
    result = run_inline(config, *named)
    assert (result.promoted, result.versus["champion"]) == (True, "better")
    assert result.targets["volume"].versus["champion"] == "better"
    assert not any("only in their statistical" in line for line in result.verdict)
    result = run_inline(config, *named, "head.steps=0", "data.train_window=40d")
    assert (result.promoted, result.versus["champion"]) == (False, "worse")


def test_more_targets_replace_a_champion_that_forecasts_only_the_close(tmp_path):
    config = write_without_backbone(tmp_path, market(2, 800), head={"steps": 0})
    run_inline(config, "data.targets=[close]")
    assert run_inline(config).promoted
    assert plan_of(config).champion.number == 2


def test_it_says_when_two_versions_differ_only_in_their_statistical_models(tmp_path):
    config = write_without_backbone(tmp_path, market(2, 400), head={"steps": 0})
    run_inline(config)
    result = run_inline(config, "data.train_window=5d")
    assert any(tells(line, "champion", "only", "statistical") for line in result.verdict)
