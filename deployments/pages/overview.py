"""What the store says of one config, as of now."""

from contextlib import suppress

from stagetune.deployments.pages.latest_run import latest_run
from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.loading import load_config
from stagetune.training.recipes import RECIPES
from stagetune.training.registry.registry import Registry
from stagetune.training.registry.reports import reports_of
from stagetune.training.report.archive import Archive
from stagetune.training.report.page import REPORT_FILE
from stagetune.training.report.versions import deciding_metric, live_sentence, version_rows
from stagetune.training.store.store import Store


class Overview:
    def __init__(self, name: str, file: str) -> None:
        self.name, self.file = name, file
        self.recipe, self.config = load_config(RECIPES, file)
        if self.config.name != name:
            raise InputError(f"its name has become {self.config.name!r}", place=file, fix="restart `stagetune up`")
        self._store = store = Store(self.config.runtime)
        self.state = Registry(store.storage, name).state()
        self.live_sentence = live_sentence(self.state)
        self.metric = deciding_metric(self.recipe, self.state)[1]
        self.rows = version_rows(self.recipe, self.state)
        self.live = next((row for row in self.rows if row.version is self.state.served), None)
        self.run = latest_run(store, name)
        self.reports = {n: found[0] for n, found in reports_of(store.artifacts, name, self.state).items() if found}
        entries = Archive(store.storage, name).newest_first()
        self.archive = {entry.folder.rpartition("/")[2]: entry for entry in entries}

    def version_report(self, number: int) -> tuple[str, str] | None:
        """The page, and when it was written."""
        if (manifest := self.reports.get(number)) is None:
            return None
        return self._store.artifacts.peek(manifest, REPORT_FILE).decode(), manifest.created

    def other_report(self, label: str) -> tuple[str, str] | None:
        if entry := self.archive.get(label):
            with suppress(FileNotFoundError):
                return self._store.storage.read(f"{entry.folder}/{REPORT_FILE}").decode(errors="replace"), entry.created
        return None

    def linked_file(self, label: str, file: str) -> bytes | None:
        if (entry := self.archive.get(label)) and file in entry.files:
            with suppress(FileNotFoundError):
                return self._store.storage.read(f"{entry.folder}/{file}")
        return None
