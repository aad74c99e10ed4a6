"""The one collector, behind both prune-checkpoints and `store gc`.

It keeps whatever can be reached from a retained version, a name's latest finished run, a live run, or a run that
stopped in the last week (so that it can still be resumed). It deletes the rest of what the store wrote, and
nothing with a name of any other shape.
"""

import time
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field

from stagetune.training.base.errors import is_disk_full
from stagetune.training.base.filesystems import remove
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.runs import RunRecord, Runs
from stagetune.training.registry.locate import reports_of
from stagetune.training.registry.registry import Change, Registry, State
from stagetune.training.store.artifacts import Ref, home
from stagetune.training.store.checkpoints import Checkpoints
from stagetune.training.store.layout import ATTEMPT, JOB, KEY, WORK
from stagetune.training.store.records import DamagedError
from stagetune.training.store.store import Store

_LEASE = "collector"
_RESUMABLE_SECONDS = 7 * 86400


@dataclass
class Freed:
    paths: list[str] = field(default_factory=list)
    size: int = 0
    retired: list[int] = field(default_factory=list)

    unreadable: list[str] = field(default_factory=list)
    """Other names whose registry is damaged. Any artifact may be theirs, so none is deleted."""

    def describe(self, verb: str = "freed") -> str:
        amount = f"{verb} {self.size / 2**20:,.1f} MB" if self.paths else "nothing to free"
        if self.retired:
            amount += f"; versions retired: {', '.join(map(str, self.retired))}"
        if self.unreadable:
            amount += f"; all artifacts kept, as the registry of {', '.join(self.unreadable)} is damaged"
        return amount


def wait_for_collector(store: Store) -> None:
    while store.leases.is_held(_LEASE):
        time.sleep(0.2)


def collect(store: Store, config: Config, *, dry_run: bool = False) -> Freed:
    """`config.retention` applies to the config's own name. Other names keep all that they retain."""
    if not store.exists:
        return Freed()
    with nullcontext() if dry_run else store.leases.hold(_LEASE):
        freed = Freed()
        try:
            _Collector(store, config, dry_run, freed).sweep()
        except OSError as error:
            if not is_disk_full(error):
                raise
            # No room for the event that retires old versions: delete their files first, and then record it.
            _Collector(store, config, dry_run, freed, records=False).sweep()
            _Collector(store, config, dry_run, freed).sweep()
        return freed


def _bases_of(state: State, leaving: list[int]) -> set[int]:
    """The versions that the adapters of those who stay go on top of."""
    staying = [version for version in state.retained if version.number not in leaving]
    return {it.parent for it in staying if it.parent and it.config.get("predictor", {}).get("lora")}


class _Collector:
    def __init__(self, store: Store, config: Config, dry_run: bool, freed: Freed, records: bool = True) -> None:
        self._store = store
        self._storage = store.storage
        self._config = config
        self._dry_run = dry_run
        self._freed = freed
        self._records = records and not dry_run
        freed.retired, freed.unreadable = [], []
        self._live = store.leases.live()
        self._refs: set[Ref] = set()
        self._open_keys: set[str] = set()  # of runs that are going on or may be resumed: any generation is kept
        self._busy_keys = set(self._live)  # may be written to right now
        self._own_keys: set[str] = set()  # of the config's latest run, whose retention settings are known
        self._latest_keys: set[str] = set()

    def sweep(self) -> None:
        for name in self._store.names():
            try:
                self._mark_versions(name, in_use=self._mark_runs(name))
            except DamagedError:
                if name == self._config.name:
                    raise
                self._freed.unreadable.append(name)
        for kind, key in self._store.artifacts.homes():
            if key not in self._busy_keys:
                self._sweep_artifact(kind, key)
        for work in filter(WORK.fullmatch, self._storage.children("work")):
            if (key := work.partition("-")[0]) not in self._busy_keys:
                self._sweep_work(f"work/{work}", key)
        if not self._dry_run:
            self._store.leases.drop_dead()
            self._sweep_cache()

    def _mark_runs(self, name: str) -> set[str]:
        """Returns the digests that the name's latest and live runs use."""
        runs = Runs(self._storage, name)
        records = runs.newest_first()
        latest = next((record for record in records if record.finished), None)
        in_use = set()
        for record in records:
            is_live = record.lease in self._live
            if record is latest or is_live:
                self._refs.update(record.stages.values())
                self._latest_keys.update(record.keys)
                in_use |= {ref.digest for ref in record.stages.values()}
            if not record.finished and (is_live or time.time() - self._stopped(runs, record) < _RESUMABLE_SECONDS):
                self._open_keys.update(record.keys)
                self._busy_keys.update(record.keys if is_live else ())
            elif record not in (latest, records[0]) and not is_live and not self._dry_run:  # the pages show the newest
                runs.delete(record)
        if latest and name == self._config.name:
            self._own_keys.update(latest.keys)
        return in_use

    def _stopped(self, runs: Runs, record: RunRecord) -> float:
        """For a run that left no trace of when it ended, the week starts now."""
        if record.stopped is None:
            record.stopped = self._store.leases.last_renewed(record.lease) or time.time()
            if not self._dry_run:
                with suppress(OSError):  # on a full disk, the next collection does it
                    runs.save(record)
        return record.stopped

    def _mark_versions(self, name: str, in_use: set[str]) -> None:
        registry = Registry(self._storage, name)

        def retire(state: State) -> Change | None:
            surplus = state.surplus(self._config.retention.models, in_use)
            self._freed.retired = sorted(set(surplus) - _bases_of(state, leaving=surplus))
            return Change(retired=self._freed.retired) if self._freed.retired and self._records else None

        if name == self._config.name:
            registry.change(retire)
        state = registry.state()
        self._refs.update(state.pinned)
        reports = reports_of(self._store.artifacts, name, state)
        for version in state.retained:
            if name != self._config.name or version.number not in self._freed.retired:
                self._refs.update(version.stages.values(), (report.ref for report in reports[version.number]))
                if (refitted := state.refitted.get(version.number)) and refitted.model:
                    self._refs.add(refitted.model)

    def _sweep_artifact(self, kind: str, key: str) -> None:
        folder = home(kind, key)
        generations = self._store.artifacts.generations(kind, key)
        wanted = {n: m for n, m in generations.items() if m and (key in self._open_keys or m.ref in self._refs)}
        if generations and self._freed.unreadable:
            return
        if not wanted and None in generations.values() and any(ref.key == key for ref in self._refs):
            return  # the manifest is damaged, but the files are still wanted and may be recovered by hand
        kept = {manifest.attempt for manifest in wanted.values()}
        attempts = filter(ATTEMPT.fullmatch, self._storage.children(folder))
        for generation in () if self._dry_run else generations.keys() - wanted.keys():
            self._store.artifacts.withdraw(kind, key, generation)
        for attempt in sorted(set(attempts) - kept):
            self._delete(f"{folder}/{attempt}")
        is_empty = not wanted and self._storage.local(folder).is_dir() and not self._storage.children(folder)
        if is_empty and not self._dry_run:
            self._storage.delete(folder)

    def _sweep_work(self, work: str, key: str) -> None:
        if key not in self._latest_keys | self._open_keys:
            self._delete(work)
            return
        checkpoints = Checkpoints(self._storage, work)
        unfinished = [folder for folder, checkpoint in checkpoints.listed().items() if checkpoint is None]
        is_done = key in self._own_keys and not self._is_being_redone(work, key)
        for folder in unfinished + (checkpoints.surplus(self._config.retention) if is_done else []):
            self._delete(folder)

    def _is_being_redone(self, work: str, key: str) -> bool:
        """Whether these checkpoints belong to a forced generation that has not been published yet."""
        kinds = {ref.kind for ref in self._refs if ref.key == key}
        published = [number for kind in kinds for number in self._store.artifacts.generations(kind, key)]
        return int(work.rpartition("-")[2]) > max(published, default=0)

    def _sweep_cache(self) -> None:
        """Job folders left by killed runs, and cached copies of what other machines have deleted."""
        wanted = self._busy_keys | self._open_keys | self._latest_keys | {ref.key for ref in self._refs}
        cache = self._store.cache
        copies = [*cache.glob("store/artifacts/*/*"), *cache.glob("store/work/*")]
        for paths, keep in ((copies, wanted), (list(cache.glob("jobs/*")), self._busy_keys)):
            for path in paths:
                if (KEY.fullmatch(path.name) or JOB.fullmatch(path.name)) and path.name.partition("-")[0] not in keep:
                    remove(path)

    def _delete(self, folder: str) -> None:
        self._freed.paths.append(self._storage.address(folder))
        self._freed.size += sum(self._storage.sizes(folder).values())
        if not self._dry_run:
            self._storage.delete(folder)
