"""A replay's folds, and the runs that make them. flows/walk_forward.py says what each run does."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from datetime import date
from itertools import zip_longest
from typing import Any, Self

from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.driver import RunDriver, Study, StudyObserver
from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.overrides import Overrides
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.replay import FORECASTS_FILE
from stagetune.training.forecasting.commands.replay.covariates import ReplayCovariates
from stagetune.training.forecasting.commands.replay.folds import Fold, Folds, replay_name
from stagetune.training.forecasting.commands.replay.policy import as_of, forecast_stage, policy_digest, training_digest
from stagetune.training.forecasting.commands.replay.report import replay_report
from stagetune.training.forecasting.commands.replay.timeline import FoldDates, Timeline
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.loading import ConfigSource
from stagetune.training.pipeline.outcome import RunResult
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import COVARIATES, Stage
from stagetune.training.recipes import load_plan
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.registry.registry import Registry, Version
from stagetune.training.sources.source import Source
from stagetune.training.store.artifacts import Ref


class Replay(Study):
    config: ForecastConfig
    _bars: CachedBars
    _covariates: ReplayCovariates | None = None

    def __init__(
        self,
        config: ConfigSource,
        overrides: Overrides,
        start: str | date,
        every: str,
        observers: Sequence[StudyObserver] = (),
        launcher: Launcher = launch,
    ) -> None:
        super().__init__(load_plan(config, overrides), launcher, observers)
        self._timeline = Timeline(start, every, forecast_config(self.config).data)
        if not self.config.promote.enabled:
            fix = "add promote.enabled=true, to replay it with the gate"
            raise InputError("no model would ever be served", place="promote.enabled", fix=fix)
        self._policy = policy_digest(self.plan)
        calendar_of(self.config.data)  # a faulty one must not wait for the first fold's forecasts
        self._stage = forecast_stage(self.plan)
        self._stored = Folds(self.plan.store, replay_name(self.config.name))
        self._registry = Registry(self.plan.store.storage, replay_name(self.config.name))
        self._dates: list[FoldDates] = []
        self._folds: list[Fold] = []
        self._digests: dict[str, tuple[str, str]] = {}  # up to each date: of the bars, and with their covariates
        self._result: dict[str, Any] = {}

    def execute(self, body: Callable[[Self], object], /) -> None:
        with current_bars(self.plan) as self._bars:
            self._dates = self._timeline.folds(self._bars)
            self.plan.commit()
            waiting = "Another replay of this name is going on; waiting for it."
            with self.plan.store.leases.hold(self._stored.lease, lambda: self._say(waiting)):
                if self.config.data.extra.names or self.config.data.calendar:
                    self._covariates = ReplayCovariates(self.plan, self._bars, self.plan.cache / "replay-covariates")
                super().execute(body)

    def unfinished_folds(self) -> list[tuple[FoldDates, Fold | None]]:
        """Each with its record, if only its forecasts are missing. All that came after a changed fold is forgotten."""
        self._folds = self._stored.reusable(map(self._signatures, self._dates), len(self._dates))
        to_do = [(dates, fold) for dates, fold in zip_longest(self._dates, self._folds) if not (fold and fold.forecast)]
        if done := len(self._dates) - len(to_do):
            self._say(f"{done} of {len(self._dates)} folds are done already.")
        if to_do:
            self._stored.rewind(self._folds)
        return to_do

    @contextmanager
    def training_run(self, dates: FoldDates) -> Iterator[RunDriver]:
        """Of the config as it would have been on the fold's date, which an error in the block then names."""
        plan = self._plan_as_of(dates.until)
        run = self._run_of(dates, plan, Incumbents(plan))
        try:
            yield run
        except StagetuneError as error:
            error.place = f"the fold of {dates.until}, {error.place}"
            error.fix = f"{error.fix}; or start later with --from" if dates.number == 1 else error.fix
            raise

    def add_fold(self, dates: FoldDates, trained: RunResult) -> Fold:
        fold = Fold.of(dates, trained, self._registry.state(), self._signatures(dates)[0])
        self._registry.pin(fold.needed)
        fold.events = self._registry.state().events
        self._folds.append(fold)
        self._stored.save(fold)
        return fold

    def is_pruned(self, model: Ref) -> bool:
        return not self._stored.is_whole(model)

    def champion_of(self, fold: Fold) -> Version:
        return self._registry.state().versions[fold.champion]

    def refit_run(self, dates: FoldDates) -> RunDriver:
        plan = Plan(self.recipe, as_of(self.config, dates.until).model_copy(update={"warm_start": False}))
        return self._run_of(dates, plan, Incumbents(plan))

    def forecast_run(self, dates: FoldDates) -> RunDriver:
        """It reads the bars up to the fold's end."""
        return self._run_of(dates, self._plan_as_of(dates.end), None)

    def forecast_stage(self, fold: Fold, served: Ref) -> Stage:
        """With the model and the config of the fold's start."""
        artifacts = self.plan.store.artifacts
        model = Source(served.digest, f"version {fold.champion}", folder=lambda: artifacts.folder(served))
        inputs = {**self._inputs(self._dates[fold.number - 1]), "model": model}
        return replace(self._stage, inputs=inputs, config=as_of(self.config, fold.until))

    def add_forecasts(self, dates: FoldDates, served: Ref, forecasts: Artifact) -> None:
        fold = self._folds[dates.number - 1]
        fold.models[-1], fold.forecast, fold.forecast_on = served, forecasts.outcome, self._signatures(dates)[1]
        folder = self.plan.store.artifacts.open(forecasts.manifests[self._stage.name])
        self._stored.save(fold, (folder / FORECASTS_FILE).read_bytes())
        self._say(f"Fold {fold.number} of {len(self._dates)}, as of {fold.until}: {fold.decision}")

    def report(self) -> None:
        table = self._stored.forecasts(self._folds)
        self._result, page = replay_report(self.config, self._timeline.every, self._folds, table, self._bars)
        question = [self._policy, self._timeline.start, self._timeline.every, self.config.data.until]
        report = self._keep_report("walk-forward", question, page, {FORECASTS_FILE: table.to_parquet(index=False)})
        self._result |= {"forecasts": str(report.with_name(FORECASTS_FILE)), "report": str(report)}

    def document(self) -> dict[str, Any]:
        warnings = [*self._result.get("warnings", []), *self._warnings]
        folds = [fold.document() for fold in self._folds]
        return {"name": self.config.name, "folds": folds, **self._result, "warnings": warnings}

    def _inputs(self, dates: FoldDates) -> dict[str, str | Source]:
        """Of a fold's forecasts, apart from the model."""
        return {**self._stage.inputs, **({COVARIATES: self._covariates.until(dates.end)} if self._covariates else {})}

    def _signatures(self, dates: FoldDates) -> tuple[str, str]:
        """What a fold's training depends on, and what its forecasts do."""
        so_far = [earlier.until for earlier in self._dates[: dates.number]]
        files = [given.digest for given in self._inputs(dates).values() if isinstance(given, Source)]
        forecasting = [self._stage.version, self.plan.settings(self._stage) | {"data.until": None}, files]
        # Cut by the reader: in the whole data, a later dividend rescales the earlier adjusted prices.
        (_, trained), (bars, _) = (self._digests_as_of(day) for day in (dates.until, dates.end))
        return digest_json([self._policy, so_far, trained]), digest_json([forecasting, bars])

    def _run_of(self, dates: FoldDates, plan: Plan, incumbents: Incumbents | None) -> RunDriver:
        return self._followed(RunDriver(plan, incumbents, self._launcher), f"fold {dates.number}")

    def _plan_as_of(self, until: str) -> Plan:
        plan = Plan(self.recipe, as_of(self.config, until))
        self._digests[until] = plan.data_digest, training_digest(plan)
        return plan

    def _digests_as_of(self, until: str) -> tuple[str, str]:
        if until not in self._digests:
            self._plan_as_of(until)
        return self._digests[until]
