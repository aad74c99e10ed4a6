"""A replay's folds, and the runs that make them. flows/walk_forward.py says what each run does."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Any, Self

from stagetune.tasks.runtime.launch.launcher import launch
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.runtime.series import Series, SeriesObserver, artifact_of
from stagetune.tasks.runtime.walk import Artifact, Body, Walk
from stagetune.training.base.errors import InputError, StagetuneError
from stagetune.training.base.hashing import digest_json
from stagetune.training.config.overrides import Overrides
from stagetune.training.forecasting.commands.current import current_bars
from stagetune.training.forecasting.commands.replay import FORECASTS_FILE, stretch_stage
from stagetune.training.forecasting.commands.replay.folds import Fold, Folds, replay_name
from stagetune.training.forecasting.commands.replay.policy import as_of, policy_digest
from stagetune.training.forecasting.commands.replay.report import replay_report
from stagetune.training.forecasting.commands.replay.timeline import Stretch, Timeline
from stagetune.training.forecasting.config import ForecastConfig, forecast_config
from stagetune.training.forecasting.data.bars import CachedBars
from stagetune.training.forecasting.reading.calendars import calendar_of
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.loading import load_config
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import REFIT, Stage
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.registry.registry import Version
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source


class Replay(Series):
    config: ForecastConfig
    _bars: CachedBars

    def __init__(
        self,
        config: str | Path,
        overrides: Overrides,
        start: str | date,
        every: str,
        observers: Sequence[SeriesObserver] = (),
        launcher: Launcher = launch,
    ) -> None:
        """Raises InputError for whatever can be seen to be wrong before any work is done."""
        super().__init__(Plan(*load_config(RECIPES, config, overrides)), launcher, observers)
        self._timeline = Timeline(start, every, forecast_config(self.config).data)
        if not self.config.promote.enabled:
            fix = "add promote.enabled=true, to replay it with the gate"
            raise InputError("no model would ever be served", place="promote.enabled", fix=fix)
        self._policy = policy_digest(self.plan)
        calendar_of(self.config.data)  # a faulty one must not wait for the first fold's forecasts
        self._stage = stretch_stage(self.config.data, Resolver(self.plan.cache / "digests.json"))
        self._stored = Folds(self.plan.store, replay_name(self.config.name))
        self._stretches: list[Stretch] = []
        self._folds: list[Fold] = []
        self._digests: dict[str, str] = {}  # of the bars up to each date
        self._result: dict[str, Any] = {}

    def walk(self, body: Callable[[Self], object]) -> None:
        with current_bars(self.plan) as self._bars:
            self._stretches = self._timeline.stretches(self._bars)
            self.plan.commit()
            waiting = "Another replay of this name is going on; waiting for it."
            with self.plan.store.leases.hold(self._stored.lease, lambda: self._say(waiting)):
                super().walk(body)

    def stretches_to_do(self) -> Iterator[Stretch]:
        self._folds = self._stored.reusable(map(self._signatures, self._stretches), len(self._stretches))
        done = sum(fold.forecast is not None for fold in self._folds)
        if done:
            self._say(f"{done} of {len(self._stretches)} folds are done already.")
        if done < len(self._stretches):
            self._stored.rewind(self._folds)
        for stretch in self._stretches:
            if stretch.number > len(self._folds) or self._folds[stretch.number - 1].forecast is None:
                yield stretch
                fold = self._folds[stretch.number - 1]
                self._say(f"Fold {fold.number} of {len(self._stretches)}, as of {fold.until}: {fold.decision}")

    def at_start_of(self, stretch: Stretch, body: Body) -> None:
        """Walks the config as it would have run then, unless only the stretch's forecasts are missing."""
        if len(self._folds) >= stretch.number:
            return
        plan = self._plan_as_of(stretch.until)
        run = self._followed(Run(plan, incumbents := Incumbents(plan), self._launcher), f"fold {stretch.number}")
        try:
            run.walk(body)
        except StagetuneError as error:
            error.place = f"the fold of {stretch.until}, {error.place}"
            error.fix = f"{error.fix}; or start later with --from" if stretch.number == 1 else error.fix
            raise
        fold = Fold.of(stretch, run.result(), incumbents.registry.state(), self._signatures(stretch)[0])
        incumbents.registry.pin(fold.needed)
        fold.events = incumbents.registry.state().events
        self._folds.append(fold)
        self._stored.save(fold)

    def restore_copy(self, stretch: Stretch, steps: Callable[[Walk, Version], Artifact]) -> None:
        """If the copy that was served then has been pruned, `steps` makes it again from that fold's champion."""
        fold = self._folds[stretch.number - 1]
        if self._stored.is_whole(fold.models[-1]):
            return
        plan = Plan(self.recipe, as_of(self.config, stretch.until).model_copy(update={"warm_start": False}))
        run = self._followed(Run(plan, incumbents := Incumbents(plan), self._launcher), f"fold {stretch.number}")
        champion = incumbents.registry.state().versions[fold.champion]
        fold.models[-1] = artifact_of(run, lambda walk: steps(walk, champion)).manifests[REFIT].ref

    def at_end_of(self, stretch: Stretch, steps: Callable[[Walk, Stage], Artifact]) -> None:
        """`steps` gets the bars up to the stretch's end, and a stage with the model and the config of its start."""
        fold, artifacts = self._folds[stretch.number - 1], self.plan.store.artifacts
        served = fold.models[-1]
        model = Source(served.digest, f"version {fold.champion}", folder=lambda: artifacts.open(artifacts.find(served)))
        run = self._followed(Run(self._plan_as_of(stretch.end), None, self._launcher), f"fold {stretch.number}")
        inputs = {**self._stage.inputs, "model": model}
        stage = replace(self._stage, inputs=inputs, config=as_of(self.config, stretch.until))
        made = artifact_of(run, lambda walk: steps(walk, stage))
        fold.forecast, fold.forecast_on = made.outcome, self._signatures(stretch)[1]
        self._stored.save(fold, (run.finished(made).folder(stage.name) / FORECASTS_FILE).read_bytes())
        run.mark_finished()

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

    def _signatures(self, stretch: Stretch) -> tuple[str, str]:
        """What a fold's training depends on, and what its forecasts do."""
        dates = [earlier.until for earlier in self._stretches[: stretch.number]]
        files = [given.digest for given in self._stage.inputs.values() if isinstance(given, Source)]
        forecasting = [self._stage.version, self.plan.settings(self._stage) | {"data.until": None}, files]
        # Cut by the reader: in the whole data, a later dividend rescales the earlier adjusted prices.
        start, end = (
            self._digests.get(day) or self._plan_as_of(day).data_digest for day in (stretch.until, stretch.end)
        )
        return digest_json([self._policy, dates, start]), digest_json([forecasting, end])

    def _plan_as_of(self, until: str) -> Plan:
        plan = Plan(self.recipe, as_of(self.config, until))
        self._digests[until] = plan.data_digest
        return plan
