"""A driver takes a flow's body from start to end. It is made by the command, or from a deployment's parameters."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from stagetune.tasks.runtime.journal import Journal, Observer
from stagetune.tasks.runtime.launch.job_process import warm_torchrun
from stagetune.tasks.runtime.run import DryRun, InputDamaged, Run
from stagetune.training.base.errors import InputError, explain
from stagetune.training.base.redaction import redact
from stagetune.training.pipeline.alerts import News, of_concerns, of_promotion
from stagetune.training.pipeline.launch import Launcher
from stagetune.training.pipeline.outcome import EVERY_TIME, INTERRUPTED, RunResult
from stagetune.training.pipeline.plan import Plan
from stagetune.training.pipeline.stage import PROMOTE
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.report.archive import Archive
from stagetune.training.report.layout import Page
from stagetune.training.report.page import REPORT_FILE

P = ParamSpec("P")
T = TypeVar("T")


class Driver(ABC):
    """Making one raises InputError for whatever can be seen to be wrong before any work is done."""

    in_flow_run = False
    """Whether a Prefect server follows it. If not, tasks are plain calls."""

    label = ""
    """Tells a run from the others of a sweep or a replay, as in "trial 3"."""

    def __init__(self, plan: Plan) -> None:
        self.plan, self.recipe, self.config = plan, plan.recipe, plan.config
        self._warnings: list[str] = []

    @abstractmethod
    def execute(self, body: Callable[[Any], object], /) -> object: ...

    @abstractmethod
    def document(self) -> dict[str, Any]:
        """The command's JSON. After a failure, as much of it as there is."""

    @abstractmethod
    def conclusion(self) -> str:
        """A line for the flow run's final state."""

    @property
    def has_news(self) -> bool:
        """False if it found nothing to do."""
        return True

    @property
    def state_name(self) -> str:
        """Of the flow run, if it does not fail."""
        return "Completed"

    @property
    def is_on_record(self) -> bool:
        """Whether it has got far enough to keep its own failure in the store."""
        return False

    def alerts(self) -> News:
        """Other than a failure, and also after one."""
        return {}

    def warn(self, message: str) -> None:
        self._warnings.append(redact(message))


class RunDriver(Driver):
    """Drives one run, for a body whose first argument is a `Run`."""

    def __init__(
        self,
        plan: Plan,
        incumbents: Incumbents | None,
        launcher: Launcher,
        observers: Sequence[Observer] = (),
        force: Sequence[str] = (),
    ) -> None:
        super().__init__(plan)
        self.incumbents = incumbents
        self.journal = Journal(plan, observers)
        self._launcher = launcher
        self._force = set(force)
        self._dry_run = DryRun(Journal(plan), incumbents)  # finds the starting models, or says that it cannot

    def execute(self, body: Callable[Concatenate[Run, P], T], /, *arguments: P.args, **named: P.kwargs) -> T:
        """Returns what the body does. While it lasts, the collector leaves this run's artifacts alone."""
        journal, incumbents, error = self.journal, self.incumbents, None
        body(self._dry_run, *arguments, **named)
        self._start()
        with self.plan.store.leases.hold(journal.record.lease), warm_torchrun():
            try:
                journal.run_started(incumbents.parent.number if incumbents and incumbents.parent else None)
                while True:
                    run = Run(journal, incumbents, self._launcher, self._force, self.label, self.in_flow_run)
                    with suppress(InputDamaged):
                        return body(run, *arguments, **named)
                    dry_run = DryRun(Journal(self.plan), incumbents)  # the champion may have been set aside
                    body(dry_run, *arguments, **named)
                    journal.outline = list(dry_run.journal.outcomes)
            except BaseException as raised:
                error = str(explain(raised)) if isinstance(raised, Exception) else INTERRUPTED
                raise
            finally:
                journal.run_finished(error)

    def _start(self) -> None:
        planned = self._dry_run.journal.outcomes
        if initial := self._dry_run.stages.initial:  # recipes name this stage as they like, and the UI names its task
            self._force = {initial.name if name == "prepare-initial" else name for name in self._force}
        if unknown := sorted(self._force - {"all", *planned}):
            fix = f"choose all, or from: {', '.join(name for name, it in planned.items() if it.reason != EVERY_TIME)}"
            raise InputError(f"this run has no stage {unknown[0]!r}", place="force", fix=fix)
        self._force = set(planned) if "all" in self._force else self._force
        self.journal.outline = list(planned)
        self.plan.commit()
        if self.incumbents:
            self.incumbents.commit()

    def result(self) -> RunResult:
        return self.journal.result()

    def document(self) -> dict[str, Any]:
        return self.result().document()

    def conclusion(self) -> str:
        return self.journal.outcomes[PROMOTE].summary or ""

    @property
    def has_news(self) -> bool:
        return self.journal.has_news

    @property
    def is_on_record(self) -> bool:
        return bool(self.journal.record.keys)

    def alerts(self) -> News:
        return {**of_promotion(self.result()), **of_concerns(self.journal.concerns)}

    def warn(self, message: str) -> None:
        self.journal.warn(message)


class StudyObserver:
    """How the terminal and Prefect's UI follow a study. Calls may come from several threads."""

    def follow(self, run: RunDriver, promotes: bool) -> Observer:
        """`promotes` is true for a run that may change the champion that is served."""
        return Observer()

    def say(self, line: str) -> None:
        pass

    def reported(self, name: str, page: Page, report: Path) -> None:
        pass


class Study(Driver):
    """Several runs that end in a report of their own: a sweep, or a replay."""

    def __init__(self, plan: Plan, launcher: Launcher, observers: Sequence[StudyObserver]) -> None:
        super().__init__(plan)
        self.observers = list(observers)
        self.page: Page | None = None
        self._launcher = launcher

    def execute(self, body: Callable[[Self], object], /) -> None:
        with warm_torchrun():
            body(self)

    def conclusion(self) -> str:
        return " ".join(callout.headline for callout in self.page.callouts) if self.page else ""

    def _say(self, line: str) -> None:
        for observer in self.observers:
            observer.say(redact(line))

    def _followed(self, run: RunDriver, label: str, promotes: bool = False) -> RunDriver:
        run.label, run.in_flow_run = label, self.in_flow_run
        run.journal.observers += [observer.follow(run, promotes) for observer in self.observers]
        return run

    def _keep_report(self, kind: str, question: object, page: Page, files: Mapping[str, bytes] | None = None) -> Path:
        self.page = page
        report = Archive(self.plan.store.storage, self.config.name).keep(kind, question, page, files) / REPORT_FILE
        for observer in self.observers:
            observer.reported(f"{self.config.name}-{kind}", page, report)
        return report
