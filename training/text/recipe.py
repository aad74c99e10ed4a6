"""What the text recipes have in common. Each one's folder holds these modules, imported when a command needs them:

data/files.py   find_files(data)
inspection.py   inspect(data, files), suggest(data, files)
scoring.py      compare(challenger, incumbent)
report.py       findings(run)
predict.py      load(model, device), predict(model, request)
demo.py         write_demo(folder)
"""

from collections.abc import Callable
from pathlib import Path
from pkgutil import resolve_name
from typing import TypeVar

from stagetune.training.pipeline.recipe import Findings, Finished, Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.scores import Comparison
from stagetune.training.pipeline.sources.resolver import Resolver
from stagetune.training.pipeline.sources.source import Source
from stagetune.training.text.data_files import Entries, Files
from stagetune.training.text.inspection import Suggestion, hold_out_by_name
from stagetune.training.text.splits import TextConfig

C = TypeVar("C", bound=TextConfig)
R = TypeVar("R")


class TextRecipe(Recipe[C]):
    tokenizes_first = True

    def entry(self, function: str) -> str:
        """The full name of a "module:function" in the recipe's folder."""
        return f"{type(self).__module__.rpartition('.')[0]}.{function}"

    def data(self, config: C, resolver: Resolver) -> dict[str, Source]:
        def resolve(entries: Entries) -> Source:
            urls = {file.url for _, files in entries for file in files}
            return resolver.files(*(location for location, _ in entries), keep=lambda file: file.url in urls)

        return {role: resolve(entries) for role, entries in self._entries(config).items()}

    def inspect(self, config: C) -> Inspection:
        return self._function("inspection:inspect", Inspection)(config.data, self._files(config))

    def suggest(self, config: C, path: str) -> str:
        config = config.model_copy(deep=True)
        held_out = hold_out_by_name(config.data.split, self._files(config), path)
        suggestion = self._function("inspection:suggest", Suggestion)(config.data, self._files(config))
        return suggestion.config_text(self.name, path, held_out, config.data.encoding)

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        return self._function("scoring:compare", Comparison)(challenger, incumbent)

    def findings(self, run: Finished[C]) -> Findings:
        return self._function("report:findings", Findings)(run)

    def write_demo(self, folder: Path) -> Path:
        return self._function("demo:write_demo", Path)(folder)

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        loaded: LoadedModel = resolve_name(self.entry("predict:load"))(model, device)
        return loaded

    def predict(self, model: Path, request: PredictRequest) -> None:
        resolve_name(self.entry("predict:predict"))(model, request)

    def _entries(self, config: C) -> dict[str, Entries]:
        return self._function("data.files:find_files", dict[str, Entries])(config.data)

    def _files(self, config: C) -> Files:
        return {role: [file for _, own in entries for file in own] for role, entries in self._entries(config).items()}

    def _function(self, name: str, _returns: type[R]) -> Callable[..., R]:
        function: Callable[..., R] = resolve_name(self.entry(name))
        return function
