"""A sweep's trials, their runs, and its winner. flows/sweep.py says what each run does."""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.comet.tracking import check_comet, track
from stagetune.tasks.runtime.driver import RunDriver, Study, StudyObserver
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.tasks.runtime.launch.side_by_side import SideBySide
from stagetune.training.base.errors import InputError, StagetuneError, explain
from stagetune.training.base.redaction import redact_all
from stagetune.training.config.grid import Vary, trials_of
from stagetune.training.config.overrides import Overrides, parse_overrides
from stagetune.training.config.schema import Config
from stagetune.training.config.select import is_selected
from stagetune.training.pipeline.alerts import News
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.loading import ConfigSource, load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.scores import JOINT, Scores
from stagetune.training.pipeline.stage import RANK
from stagetune.training.recipes import RECIPES, load_plan
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.report.leaderboard import SweepResult, Trial, sweep_page

# With these, or a data key that cache-data or validate reads, one trial could train on what another is scored on.
_THE_QUESTION = ("recipe", "data.path", "data.split", "data.horizon", "data.targets")
_AROUND_A_RUN = ("tracking", "schedule", "deliver", "forecast", "notify", "data.refresh")
_NOT_THE_MODEL = ("name", "validate", "promote", "retention", "runtime", *_AROUND_A_RUN)


class Sweep(Study):
    def __init__(
        self,
        config: ConfigSource,
        overrides: Overrides,
        vary: Vary,
        trials: int | None = None,
        parallel: int = 1,
        observers: Sequence[StudyObserver] = (),
        launcher: Launcher = launch,
    ) -> None:
        super().__init__(load_plan(config, overrides), launcher, observers)
        self._file = config
        check_comet(self.config)
        if self.recipe.rank_entry is None:
            fix = "give its class a `rank_entry`: its validate stage's function, for the validation split"
            raise InputError(f"{self.recipe.name} cannot be swept", place="recipe", fix=fix)
        drawn = trials_of(vary, trials, self.config.seed)
        self.side_by_side = SideBySide(parallel, self.config.runtime, launcher)
        self.result = SweepResult(
            name=self.config.name,
            trials=[Trial(number=number, overrides=redact_all(words)) for number, words in enumerate(drawn, 1)],
        )
        self._configs: dict[int, Config] = {}
        self._left_out: set[int] = set()  # of the validation samples, by each trial
        self._winner: RunDriver | None = None
        self._errors: list[StagetuneError] = []
        for trial, words in zip(self.result.trials, drawn, strict=True):
            try:
                own = parse_overrides(overrides) | parse_overrides(words)
                self._configs[trial.number] = self.plan.completed(load_config(RECIPES, config, own)[1])
            except InputError as error:
                self._fail(trial, error)
        if not self._configs:
            raise self._errors[0]
        self.plan = self._startable_plan()
        self._check_keys({key for words in drawn for key in parse_overrides(words)})

    def _startable_plan(self) -> Plan:
        """The config's own starting model may be out of reach, and be the very thing that the trials replace."""
        errors = []
        for own in (self.config, *self._configs.values()):
            models = {name: section for name, section in own if name in ("predictor", "tokenizer")}
            plan = self._plan_of(self.config.model_copy(update=models))
            try:
                plan.stages(None)
                return plan
            except InputError as error:
                errors.append(error)
        raise errors[-1]

    def _check_keys(self, keys: set[str]) -> None:
        stages = self.plan.stages(None)
        scoring = [key for key in stages.validate.reads if key.startswith("data.")]
        for key in sorted(keys):
            if is_selected(key, (*_THE_QUESTION, *scoring)) or is_selected(key, stages.cache_data.reads):
                cause = "it changes what is held out, so the trials' scores could not be compared"
            elif is_selected(key, _NOT_THE_MODEL):
                cause = "it does not change the model"
            else:
                continue
            raise InputError(cause, place=f"--vary {key}", fix=f"set it for all trials, as {key}=VALUE")

    def data_run(self) -> RunDriver:
        """Of the config as it is written. The trials that cannot start are told of first."""
        for trial in self.result.trials:
            if trial.error:
                self._tell_of(trial)
        return self._followed(RunDriver(self.plan, None, self._launcher), "data")

    @property
    def trials(self) -> list[Trial]:
        return [trial for trial in self.result.trials if not trial.error]

    @contextmanager
    def trial_run(self, trial: Trial) -> Iterator[RunDriver]:
        """It is never marked finished, so the collector keeps its stages as it does a stopped run's."""
        config = self._configs[trial.number].model_copy(update={"runtime": self.side_by_side.runtime})
        run = self._followed(self._run_of(config, self.side_by_side.launch), trial.label)
        run.journal.observers.append(self.side_by_side)
        try:
            yield run
        finally:
            trial.stages = run.result().stages

    @contextmanager
    def attempting(self, trial: Trial) -> Iterator[None]:
        """An error in the block is the trial's, and does not end the sweep."""
        try:
            yield
        except Exception as error:
            self._fail(trial, explain(error))
        self._tell_of(trial)

    def score(self, trial: Trial, ranked: Artifact) -> None:
        scores = Scores.read(self.plan.store.artifacts.open(ranked.manifests[RANK]))
        if scores.split != "validation":
            fix = "make the recipe's `rank_entry` score the validation split"
            raise InputError("a trial was scored on the test split", place="recipe", fix=fix)
        # The gate's: that of all targets together, or the first that this data gives a value.
        for name, metric in sorted(self.recipe.metrics.items(), key=lambda it: it[0] != JOINT):
            if not self.result.metric and metric.comparable and name in scores.metrics:
                self.result.higher_is_better, self.result.metric = bool(metric.higher_is_better), name
        if self.result.metric not in scores.metrics:
            cause = " ".join(["it has no score on the validation split.", *ranked.manifests[RANK].warnings])
            raise StagetuneError(cause, place=RANK)
        trial.validation, trial.metrics = scores.metrics[self.result.metric], scores.metrics
        trial.others = {
            name: own[self.result.metric] for name, own in scores.others.items() if self.result.metric in own
        }
        self.result.baseline = scores.baseline
        self._left_out.add(ranked.manifests[RANK].notes.get("seen", 0))

    def winner_run(self) -> RunDriver:
        if not self.result.ranked():
            first = self._errors[0]
            raise type(first)(f"every trial failed, the first with: {first.cause}", place=first.place, fix=first.fix)
        best, *others = self.result.ranked()
        self.result.best = best.overrides
        if tied := [
            str(trial.number) for trial in others if (trial.validation, trial.others) == (best.validation, best.others)
        ]:
            self.warn(f"Trial {best.number} won only by coming first: it has the score of trial {', '.join(tied)}.")
        if len(self._left_out) > 1:
            self.warn(
                "Some trials start from a model that has learnt from part of the validation split. Those samples are "
                "left out of their scores alone, so the ranking is not on equal terms."
            )
        run = self._run_of(self._configs[best.number], self._launcher)
        self._winner = self._followed(run, "winner", promotes=True)
        return run

    def report(self) -> None:
        assert self._winner is not None
        self.result.run, self.result.warnings = self._winner.result(), self._warnings
        question = [self.plan.data_digest, [config.model_dump(mode="json") for config in self._configs.values()]]
        self.result.report = str(self._keep_report("sweep", question, sweep_page(self.recipe, self.result)))

    def document(self) -> dict[str, Any]:
        run = self._winner and self._winner.document()
        return self.result.model_dump(mode="json") | {"run": run, "warnings": self._warnings}

    def alerts(self) -> News:
        return self._winner.alerts() if self._winner else {}

    def _run_of(self, config: Config, launcher: Launcher) -> RunDriver:
        plan = self._plan_of(config)
        run = RunDriver(plan, Incumbents(plan, self._file), launcher)
        track(run.journal)
        return run

    def _plan_of(self, config: Config) -> Plan:
        """With the sources as they were at the start: new bars must not move the split between two trials."""
        plan = copy.copy(self.plan)
        plan.config, plan.data = config, self.plan.data
        return plan

    def _fail(self, trial: Trial, error: StagetuneError) -> None:
        self._errors.append(error)
        trial.error = str(error)

    def _tell_of(self, trial: Trial) -> None:
        metric = None if trial.error else self.recipe.metrics[self.result.metric]
        news = f"{metric.label} {trial.validation:{metric.format}}" if metric else f"failed. {trial.error}"
        self._say(f"Trial {trial.number} of {len(self.result.trials)} ({' '.join(trial.overrides)}): {news}")
