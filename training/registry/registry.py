"""The model registry of one name: an append-only log, names/<name>/events/000001.json and on.

An event is added by exclusive create, so two writers cannot both act on the same state: the loser rereads.
"""

import json
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, Field

from stagetune.training.base.errors import InputError
from stagetune.training.base.moments import is_before
from stagetune.training.pipeline.parts import Dates
from stagetune.training.pipeline.scores import SCORES_FILE, Comparison, Study
from stagetune.training.store import migration
from stagetune.training.store.artifacts import Artifacts, Ref
from stagetune.training.store.records import DamagedError, encode, now, read_record
from stagetune.training.store.storage import Storage

_TRAINING = ("build-buckets", "choose-covariates", "finetune-tokenizer", "finetune-predictor", "finetune-head")


class Tested(BaseModel):
    metrics: dict[str, float]
    versus_baseline: Comparison | None


class Version(BaseModel):
    number: int
    recipe: str
    created: str
    model: Ref
    stages: dict[str, Ref]
    data_digest: str
    facts: dict[str, str]
    dates: Dates | None
    config: dict[str, Any]
    parent: int | None
    metrics: dict[str, float]

    split: Literal["test", "validation"] | None = None
    versus_baseline: Comparison | None = None
    """With `metrics`, from its validate stage. Its `change` is the version's skill, where the recipe measures one."""

    targets: dict[str, Tested] = Field(default={}, exclude_if=lambda it: not it)
    """The same for each further thing that it predicts."""

    studies: dict[str, Study] = Field(default={}, exclude_if=lambda it: not it)

    tested_on_seen: bool = False
    """Its scores are void, since it may have learnt from their samples."""

    config_file: str | None = None
    """Where its config was, to tell another config that happens to have the same name."""

    is_initial: bool = False
    """The pretrained starting model, registered because fine-tuning did not beat it."""

    @property
    def identity(self) -> str:
        """Its weights and their data. Unlike the folder's digest, calibrating them again does not change it."""
        trained = [self.stages[name].digest for name in _TRAINING if name in self.stages]
        return " ".join([self.data_digest, *trained]) if trained else self.model.digest


class Judgement(BaseModel):
    challenger: int
    promoted: bool
    reason: str

    champion: int | None = None
    """The version it was judged against, if that was one."""

    scored_by: str = ""
    """The key of the challenger's validate stage."""

    is_tested: bool = True
    """False if there was too little evidence for a test."""

    champion_targets: dict[str, dict[str, float]] = Field(default={}, exclude_if=lambda it: not it)
    champion_metrics: dict[str, float] | None = None
    comparison: Comparison | None = None


class Parent(BaseModel):
    data_digest: str
    version: int | None


class Refitted(BaseModel):
    """What is served for a version: its model, refitted through the newest bar. It is never judged or continued."""

    version: int
    trained_until: datetime | None = None

    model: Ref | None = None
    """None goes back to serving the version itself."""


class Change(BaseModel):
    """One event of the log. All of it happens together."""

    model_config = migration.STORED_NAMES

    time: str = Field(default_factory=now)
    registered: Version | None = None
    judged: Judgement | None = None
    new_champion: int | None = None
    awaits_refit: bool = False
    """With `new_champion`: what was served stays in service until the new champion is refitted."""

    rolled_back: bool = False
    parent: Parent | None = None
    retired: list[int] = []
    refitted: Refitted | None = None

    pinned: list[Ref] = []
    """Models that the collector must keep, whatever becomes of their versions."""

    lost: int | None = None
    """A version that a run needed and found damaged."""


@dataclass
class State:
    events: int = 0
    versions: dict[int, Version] = field(default_factory=dict)
    """Every version ever registered, retired ones too."""

    retired: set[int] = field(default_factory=set)
    lost: set[int] = field(default_factory=set)
    """Set aside as damaged, but retained: once restored from a backup, a person may promote them."""

    champions: list[int] = field(default_factory=list)
    """Champions in order; a rollback removes the last."""

    served_since: str | None = None
    rolled_back_from: int | None = None
    """The champion before this one, if a rollback made the change."""

    by_hand: set[int] = field(default_factory=set)
    """Versions that a person, and not the gate, last made the champion."""

    rolled_back: set[str] = field(default_factory=set)
    """Identities that only a person may promote again."""

    refitted: dict[int, Refitted] = field(default_factory=dict)
    """By version: its newest, if it has one."""

    stand_in: int | None = None
    """A former champion that is still served, since the new one is not refitted yet."""

    pinned: set[Ref] = field(default_factory=set)
    judgements: list[Judgement] = field(default_factory=list)
    parents: dict[str, int | None] = field(default_factory=dict)
    """By data digest, oldest first."""

    @property
    def champion(self) -> Version | None:
        return self.versions[self.champions[-1]] if self.champions else None

    @property
    def served(self) -> Version | None:
        return self.versions[self.stand_in] if self.stand_in else self.champion

    @property
    def rollback_target(self) -> Version | None:
        return self.versions[self.champions[-2]] if len(self.champions) > 1 else None

    @property
    def retained(self) -> list[Version]:
        return [version for number, version in self.versions.items() if number not in self.retired]

    def role(self, version: Version) -> str:
        if version is self.champion:
            return "champion"
        if version is self.served:
            return "still served"
        if version is self.rollback_target:
            return "rollback target"
        if version.number in self.retired:
            return "retired"
        if version.number in self.lost:
            return "damaged"
        if version.identity in self.rolled_back:
            return "rolled back"
        return "former champion" if version.number in self.champions else "not promoted"

    def with_digest(self, digest: str) -> Version | None:
        return next((v for v in self.retained if v.model.digest == digest and v.number not in self.lost), None)

    def judgements_of(self, version: Version) -> list[Judgement]:
        """Newest first. They follow the weights, so retraining or recalibrating the same ones earns no new hearing."""
        identity = version.identity
        return [past for past in reversed(self.judgements) if self.versions[past.challenger].identity == identity]

    def surplus(self, keep: int, in_use: set[str]) -> list[int]:
        """Versions beyond the newest `keep`, except the champion, its rollback target, the parent and any in use."""
        guarded = {*self.champions[-2:], self.stand_in, *list(self.parents.values())[-1:]}
        older = self.retained[:-keep]
        return [old.number for old in older if old.number not in guarded and old.model.digest not in in_use]

    def apply(self, event: Change) -> None:
        self.events += 1
        before, served = self.champions[-1:], self.served
        if event.registered:
            self.versions[event.registered.number] = event.registered
        if event.judged:
            self.judgements.append(event.judged)
        if (champion := event.new_champion) is not None:
            self.stand_in = self.served.number if event.awaits_refit and self.served else None
            self.champions = [*(number for number in self.champions if number != champion), champion]
            self.lost.discard(champion)
            if [champion] != before:
                self.by_hand = self.by_hand - {champion} if event.judged else self.by_hand | {champion}
            self.rolled_back.discard(self.versions[champion].identity)
        if event.rolled_back:
            self.rolled_back.add(self.versions[self.champions.pop()].identity)
            self.parents.clear()
        if event.parent:
            self.parents.pop(event.parent.data_digest, None)
            self.parents[event.parent.data_digest] = event.parent.version
        if refitted := event.refitted:
            self.refitted.pop(refitted.version, None)
            self.refitted |= {refitted.version: refitted} if refitted.model else {}
            self.stand_in = None if [refitted.version] == self.champions[-1:] else self.stand_in
        self.pinned.update(event.pinned)
        if event.retired:
            self.retired.update(event.retired)
        if event.lost:
            self.lost.add(event.lost)
            self.judgements = [past for past in self.judgements if past.challenger != event.lost]
        if event.retired or event.lost:
            gone = self.retired | self.lost
            self.champions = [number for number in self.champions if number not in gone]
            self.parents = {data: number for data, number in self.parents.items() if number not in gone}
        if event.rolled_back or event.lost in (self.stand_in or 0, *before):
            self.stand_in = None
        if self.served is not served:
            self.served_since = event.time
            self.rolled_back_from = before[0] if event.rolled_back else None


class Registry:
    def __init__(self, storage: Storage, name: str) -> None:
        self._storage = storage
        self._name = name
        self._folder = f"names/{name}/events"
        self._artifacts = Artifacts(storage)
        self._events = migration.Events(self._scores_at)
        self._state = State()

    def state(self) -> State:
        """As of now. Later calls bring the same object up to date."""
        numbers = [int(name[:-5]) for name in self._storage.children(self._folder) if name[:-5].isdigit()]
        while self._state.events < max(numbers, default=0):
            path = self._next_path()
            try:
                self._state.apply(read_record(self._storage, path, Change, self._events.upgrade))
            except FileNotFoundError:
                place = self._storage.address(path)
                raise DamagedError("a registry event is missing", place=place, fix="restore it from a backup") from None
        return self._state

    def change(self, decide: Callable[[State], Change | None]) -> Change | None:
        """Appends the event that `decide` makes of the newest state, asking again if someone else got in first."""
        while event := decide(self.state()):
            if self._storage.create(self._next_path(), encode(event)):
                self._state.apply(event)
                return event
        return None

    def version(self, number: int | None) -> Version:
        """A retained version; None means the one that is served."""
        state = self.state()
        found = state.served if number is None else next((v for v in state.retained if v.number == number), None)
        if found:
            return found
        numbers = ", ".join(str(version.number) for version in state.retained)
        cause = "there is no champion yet" if number is None else f"there is no version {number}"
        fix = f"`stagetune models promote CONFIG N` or --version take one of: {numbers}"
        raise InputError(cause, place=self._name, fix=fix if numbers else "train one with `stagetune run CONFIG`")

    def promote(self, number: int, held_out: bool = False) -> None:
        """By hand, so it may go back in time. With `held_out`, its refitted model is dropped."""
        self._check_files(self.version(number))

        def decide(state: State) -> Change | None:
            dropped = Refitted(version=number) if held_out and number in state.refitted else None
            is_done = state.served is state.champion is self.version(number) and not dropped
            return None if is_done else Change(new_champion=number, refitted=dropped)

        self.change(decide)

    def serve(self, refitted: Refitted) -> None:
        """Unless it would take the place of a whole one that has learnt from later bars."""

        def decide(state: State) -> Change | None:
            own = state.refitted.get(refitted.version)
            replaces = state.stand_in if state.champions[-1:] == [refitted.version] else None
            # A new champion that does not train has no such date, and must still get its turn.
            others = [own, state.refitted.get(replaces) if replaces and refitted.trained_until else None]
            if (own == refitted and not replaces) or any(it and self._is_newer(it, refitted) for it in others):
                return None
            return Change(refitted=refitted)

        self.change(decide)

    def pin(self, models: Sequence[Ref]) -> None:
        self.change(lambda state: None if state.pinned.issuperset(models) else Change(pinned=list(models)))

    def _is_newer(self, one: Refitted, other: Refitted) -> bool:
        if one.model and is_before(other.trained_until or datetime.min, one.trained_until or datetime.min):
            with suppress(DamagedError):
                self._artifacts.folder(one.model)
                return True
        return False

    def roll_back(self) -> None:
        def decide(state: State) -> Change:
            if state.rollback_target is None:
                fix = "`stagetune models list CONFIG` shows the versions, and `models promote` takes any of them"
                raise InputError("there is no earlier champion to go back to", place=self._name, fix=fix)
            self._check_files(state.rollback_target)
            return Change(rolled_back=True)

        self.change(decide)

    def _check_files(self, version: Version) -> None:
        try:
            self._artifacts.folder(version.model)
        except DamagedError as error:
            raise DamagedError(
                f"version {version.number} is missing or damaged, so the champion is unchanged",
                place=error.place,
                fix="restore it from a backup, or choose another with `stagetune models promote CONFIG N`",
            ) from None

    def _scores_at(self, ref: migration.Fields) -> migration.Fields:
        with suppress(DamagedError, KeyError):
            return dict(json.loads(self._artifacts.peek(self._artifacts.find(Ref(**ref)), SCORES_FILE)))
        return {}

    def _next_path(self) -> str:
        return f"{self._folder}/{self._state.events + 1:06d}.json"
