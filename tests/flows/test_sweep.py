import json
import threading
from collections import Counter
from pathlib import Path

import pandas as pd
import pytest

from stagetune import InputError, StagetuneError
from stagetune.flows.sweep import pipeline
from stagetune.tasks.runtime.drivers.sweep import Sweep
from stagetune.tasks.runtime.launch.side_by_side import SideBySide
from stagetune.training.config import hardware
from stagetune.training.config.grid import trials_of
from stagetune.training.config.schema import Runtime
from stagetune.training.pipeline.launch import JobSpec
from stagetune.training.report.archive import Archive
from tests.forecasting.case import CASE as BARS
from tests.forecasting.case import write_statistical
from tests.support.commands import command
from tests.support.facts import tells
from tests.support.runs import Interruption, launch_inline, plan_of, run_inline
from tests.support.toy import RECIPE as TOY
from tests.support.toy import write_rows
from tests.text.causal_lm.case import CASE as CAUSAL_LM
from tests.text.grapher.case import CASE as GRAPHER
from tests.text.translation.case import CASE as TRANSLATION

pytestmark = pytest.mark.usefixtures("undrawn_runs")

QUICK = ["runtime.micro_batch=8"]
RATES = "predictor.learning_rate=0.0001,0.03,0.003"


def swept(config, *vary, overrides=QUICK, launcher=launch_inline, **options):
    sweep = Sweep(config, overrides, vary, launcher=launcher, **options)
    sweep.execute(pipeline)
    return json.loads(json.dumps(sweep.document()))


def work_done(*runs):
    return Counter(stage["name"] for run in runs for stage in run["stages"] if stage["status"] == "ran")


def stage_of(run, name):
    return next(stage for stage in run["stages"] if stage["name"] == name)


def scores_of(run, name):
    return json.loads(Path(stage_of(run, name)["path"], "scores.json").read_text())


def test_six_predictor_settings_train_one_tokenizer_and_one_meets_the_test(tmp_path):
    config = BARS.write(tmp_path, head={"steps": 0})
    result = swept(config, RATES, "predictor.steps=2,4", overrides=[*QUICK, "calibrate.blend=false"])
    trials = result["trials"]

    assert work_done(*trials) == {"finetune-tokenizer": 1, "finetune-predictor": 6, "calibrate": 6, "rank": 6}
    assert work_done(result["run"]) == {"validate": 1, "promote": 1, "prune-checkpoints": 1}
    assert len({trial["validation"] for trial in trials}) == 6
    assert result["best"] == min(trials, key=lambda trial: trial["validation"])["overrides"]
    assert {scores_of(trial, "rank")["split"] for trial in trials} == {"validation"}
    assert len(list(tmp_path.glob(".stagetune/artifacts/validate/*"))) == 1
    assert tells(result["run"]["verdict"][-1], "1 model", "tried", "bars")

    plan = plan_of(config)
    assert list(plan.registry.state().versions) == [1]
    (entry,) = Archive(plan.store.storage, "bars").newest_first()
    assert (entry.kind, str(plan.store.storage.local(entry.folder) / "report.html")) == ("sweep", result["report"])


def test_forecasts_are_ranked_on_all_their_targets_together(tmp_path):
    config = write_statistical(tmp_path)
    result = swept(config, "data.train_window=30d,1y")
    for trial in result["trials"]:
        close = scores_of(trial, "rank")
        shares = [own["metrics"]["pinball"] / own["baseline"]["pinball"] for own in (close, *close["targets"].values())]
        assert trial["validation"] == trial["metrics"][result["metric"]] == pytest.approx(sum(shares) / 3)
    assert result["best"] == min(result["trials"], key=lambda trial: trial["validation"])["overrides"]
    with pytest.raises(InputError, match="could not be compared"):
        swept(config, "data.targets=[close],[close, range]")


def test_trials_with_other_windows_take_the_same_test_and_never_see_the_test_split(tmp_path):
    config = BARS.write(tmp_path)
    late = tmp_path / "data/BBB.csv"  # it lists so late that a longer lookback has fewer origins of its own
    pd.read_csv(late).tail(75).to_csv(late, index=False)
    vary, overrides = "data.lookback=8,30", [*QUICK, "predictor.steps=2", "tokenizer.steps=2"]
    first = swept(config, vary, overrides=overrides)
    tables = [pd.read_parquet(Path(stage_of(trial, "rank")["path"], "forecasts.parquet")) for trial in first["trials"]]
    assert tables[0][["symbol", "origin", "outcome"]].equals(tables[1][["symbol", "origin", "outcome"]])

    for file in (tmp_path / "data").iterdir():
        bars = pd.read_csv(file)
        bars.loc[len(bars) - 30 :, ["open", "high", "low", "close"]] *= 1.3  # short of a jump like a split
        bars.to_csv(file, index=False)
    second = swept(config, vary, overrides=overrides)
    assert [trial["metrics"] for trial in second["trials"]] == [trial["metrics"] for trial in first["trials"]]
    assert second["run"]["metrics"]["model"] != first["run"]["metrics"]["model"]


@pytest.mark.parametrize(
    ("case", "metric", "choose"),
    [(CAUSAL_LM, "bits_per_byte", min), (GRAPHER, "relation_f1", max), (TRANSLATION, "bleu", max)],
)
def test_every_text_recipe_is_ranked_on_validation(tmp_path, case, metric, choose):
    result = swept(case.write(tmp_path), "predictor.steps=1,3")
    assert result["metric"] == metric
    assert result["best"] == choose(result["trials"], key=lambda trial: trial["validation"])["overrides"]
    assert [scores_of(trial, "rank")["split"] for trial in result["trials"]] == ["validation"] * 2
    assert work_done(*result["trials"])["finetune-tokenizer"] == 1
    assert "finetune-predictor" not in work_done(result["run"])


def test_a_failed_trial_does_not_end_the_sweep(toy):
    def launcher(spec, emit):
        if spec.config["predictor"]["learning_rate"] == 0.01:
            raise StagetuneError("it broke")
        launch_inline(spec, emit)

    result = swept(toy, "predictor.learning_rate=0.01,-1,0.03", launcher=launcher)
    broken, refused, _ = result["trials"]
    assert (broken["validation"], broken["error"]) == (None, "finetune-predictor: it broke")
    assert stage_of(broken, "finetune-predictor")["status"] == "failed"
    assert "greater than 0" in refused["error"]
    assert result["best"] == ["predictor.learning_rate=0.03"]
    with pytest.raises(StagetuneError, match="every trial failed, the first with: it broke"):
        swept(toy, "predictor.learning_rate=0.01", launcher=launcher)


def test_the_configs_own_starting_model_is_not_needed_when_the_trials_replace_it(toy):
    missing = toy.parent / "missing"
    result = swept(toy, f"predictor.init={missing},scratch:toy", overrides=[*QUICK, f"predictor.init={missing}"])
    assert "there is no folder" in result["trials"][0]["error"]
    assert result["best"] == ["predictor.init=scratch:toy"]


def test_a_stopped_or_widened_sweep_repeats_no_trial(toy):
    def launcher(spec, emit):
        if spec.config["predictor"]["learning_rate"] == 0.003:
            raise Interruption
        launch_inline(spec, emit)

    with pytest.raises(Interruption):
        swept(toy, RATES, launcher=launcher)
    assert [sum(work_done(trial).values()) for trial in swept(toy, RATES)["trials"]] == [0, 0, 2]
    assert [sum(work_done(trial).values()) for trial in swept(toy, f"{RATES},0.1")["trials"]] == [0, 0, 0, 2]


def test_trials_of_a_warm_start_continue_from_the_champion(toy):
    overrides = [*QUICK, "warm_start=true"]
    run_inline(toy, *overrides)
    write_rows(toy.parent, 450)
    result = swept(toy, RATES, overrides=overrides)
    assert "finetune-predictor" not in work_done(result["run"])
    assert plan_of(toy).registry.version(result["run"]["version"]).parent == 1


@pytest.mark.parametrize(
    ("vary", "expected"),
    [
        ("data.held_out=50,100", "changes what is held out"),
        ("runtime.threads=1,2", "does not change the model"),
        ("predictor.learning_rat=0.1,0.2", "did you mean predictor.learning_rate"),
        ("predictor.steps=1,,2", "a key or a value is missing"),
        ("predictor.steps", "a key or a value is missing"),
    ],
)
def test_what_cannot_be_varied_is_refused_before_any_work(toy, vary, expected):
    with pytest.raises(InputError, match=expected):
        swept(toy, vary)
    assert not (toy.parent / ".stagetune").exists()


def test_a_recipe_that_can_only_score_its_test_split_is_refused(toy, monkeypatch):
    monkeypatch.setattr(TOY, "rank_entry", None)
    with pytest.raises(InputError, match="cannot be swept"):
        swept(toy, RATES)


def test_the_grid():
    assert trials_of(["a=[1,2],[3]", "b={c: 1, d: 2},'x,y'"], None, 0) == [
        ["a=[1,2]", "b={c: 1, d: 2}"],
        ["a=[1,2]", "b='x,y'"],
        ["a=[3]", "b={c: 1, d: 2}"],
        ["a=[3]", "b='x,y'"],
    ]
    assert trials_of({"a": [0.5, "x,y", None]}, 9, 0) == [["a=0.5"], ['a="x,y"'], ["a=null"]]
    huge = {key: range(100) for key in "abcdef"}
    assert trials_of(huge, 8, 0)[:3] == trials_of(huge, 3, 0) != trials_of(huge, 3, 1)
    assert len({tuple(trial) for trial in trials_of(["a=1,2,3", "b=1,2"], 5, 0)}) == 5
    with pytest.raises(InputError, match="--trials N"):
        trials_of(huge, None, 0)


def test_jobs_side_by_side_never_share_a_gpu(monkeypatch):
    monkeypatch.setattr(hardware, "gpus", lambda: ("a", "b", "c"))
    together, used = threading.Barrier(2, timeout=60), []

    def launcher(spec, emit):
        used.append(spec.config["runtime"]["device"])
        together.wait()

    side_by_side = SideBySide(2, Runtime(), launcher)
    spec = JobSpec.model_construct(config={"runtime": side_by_side.runtime.model_dump()})
    for _ in range(4):
        side_by_side.submit(side_by_side.launch, spec, print)
    side_by_side.wait()
    assert [set(used[:2]), set(used[2:])] == [{"cuda:0", "cuda:1"}] * 2
    assert hardware.processes(side_by_side.runtime) == 1
    with pytest.raises(InputError, match="a GPU of its own"):
        SideBySide(4, Runtime(), launcher)


@pytest.mark.slow
def test_the_command_runs_trials_side_by_side_under_torchrun(toy):
    done = command("sweep", toy, "--vary", RATES, *QUICK, "--parallel=2", "--json")
    result = json.loads(done.stdout)
    assert result["best"] == ["predictor.learning_rate=0.03"]
    assert work_done(*result["trials"]) == {"finetune-predictor": 3, "rank": 3}
    assert result["run"]["promoted"]
    assert "Keep       predictor.learning_rate=0.03" in done.stderr
