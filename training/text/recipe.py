"""What the text recipes have in common. Each one's folder holds these modules, imported when a command needs them:

data/files.py   find_files(data)
data/corpus.py  cache_data(job), marks(folder, split)
objective.py    probe_batch_size(job, world), finetune_predictor(job, world)
evaluate.py     validate(job, world)
inspection.py   inspect(data, files), suggest(data, files)
scoring.py      compare(challenger, incumbent)
report.py       findings(run)
predict.py      load(model, device), predict(model, request)
demo.py         files()
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from typing import ClassVar, TypeVar

from stagetune.training.base.errors import InputError
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.recipe import Inspection, LoadedModel, PredictRequest, Recipe
from stagetune.training.pipeline.scores import Comparison, Scores
from stagetune.training.pipeline.stage import VALIDATE, Stage, probe_keys, training_keys
from stagetune.training.registry.fingerprints import Ancestor
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source
from stagetune.training.text.data_files import Entries, Files, held_out_by_name
from stagetune.training.text.inspection import Suggestion, as_written
from stagetune.training.text.splits import FINGERPRINTS_FILE, HELD_OUT, TextConfig

C = TypeVar("C", bound=TextConfig)
R = TypeVar("R")
Inputs = Mapping[str, str | Source]


def with_a_past(**models: Source | None) -> dict[str, Source]:
    """As further inputs of a stage that reads their fingerprints: the models that are not fresh."""
    return {role: model for role, model in models.items() if model and not model.preset}


class TextRecipe(Recipe[C]):
    tokenizes_first = True
    fingerprints_file: ClassVar[str] = FINGERPRINTS_FILE

    def entry(self, function: str) -> str:
        """The full name of a "module:function" in the recipe's folder."""
        return f"{type(self).__module__.rpartition('.')[0]}.{function}"

    def caching(self, data: Inputs, *reads: str, version: int) -> Stage:
        return Stage(self.entry("data.corpus:cache_data"), version, reads, data)

    def probing(self, inputs: Inputs, *also_reads: str, version: int) -> Stage:
        reads = (*probe_keys("predictor"), *also_reads)
        return Stage(self.entry("objective:probe_batch_size"), version, reads, inputs, torchrun=True)

    def training(self, inputs: Inputs, *also_reads: str, version: int) -> Stage:
        reads = (*training_keys("predictor"), *also_reads)
        return Stage(self.entry("objective:finetune_predictor"), version, reads, inputs, torchrun=True)

    def validating(self, inputs: Inputs, *also_reads: str, version: int) -> Stage:
        return Stage(self.entry("evaluate:validate"), version, ("validate", *also_reads), inputs, torchrun=True)

    def data(self, config: C, resolver: Resolver) -> dict[str, Source]:
        def resolve(entries: Entries) -> Source:
            urls = {file.url for _, files in entries for file in files}
            return resolver.files(*(location for location, _ in entries), keep=lambda file: file.url in urls)

        return {role: resolve(entries) for role, entries in self._entries(config).items()}

    def completed(self, config: C, resolver: Resolver | None = None) -> C:
        return self._holding_out(config)

    def inspect(self, config: C) -> Inspection:
        config = self._holding_out(config)
        return self._function("inspection:inspect", Inspection)(config.data, self._files(config))

    def suggest(self, config: C, path: str) -> str:
        named = held_out_by_name(self._entries(config), config.data.split)
        held_out = config.data.split.paths() | {name: as_written(files, path) for name, files in named.items()}
        config = self._holding_out(config)
        suggestion = self._function("inspection:suggest", Suggestion)(config.data, self._files(config))
        return suggestion.config_text(self.name, path, held_out, config.data.encoding)

    def compare(self, challenger: Path, incumbent: Path) -> Comparison:
        if not Scores.read(challenger).metrics:
            return Comparison(probability=None, detail="Nothing is left to score that no contender has seen.")
        return self._function("scoring:compare", Comparison)(challenger, incumbent)

    def findings(self, run: Finished[C]) -> Findings:
        scores = Scores.read(run.folder(VALIDATE))
        found = self._function("report:findings", Findings)(run) if scores.metrics else Findings()
        seen = run.notes[VALIDATE]["seen"]
        left_out = {"Left out": f"{seen:,} {scores.split} samples that a contender had learnt from"} if seen else {}
        return replace(found, facts={**found.facts, **left_out})

    def with_fingerprints(self, model: Path, lineage: Iterable[Ancestor], scratch: Path) -> Path:
        from stagetune.training.text.leaks import with_fingerprints

        return with_fingerprints(model, lineage, resolve_name(self.entry("data.corpus:marks")), scratch)

    def finish_export(self, model: Path, copy: Path, dtype: str | None, adapter: bool) -> None:
        if adapter:
            cause = f"a {self.name} model also trains layers of its own, which an adapter leaves out"
            raise InputError(cause, place="--adapter", fix="export the whole model")
        if dtype:
            from stagetune.training.text.weights import cast_weights

            cast_weights(copy, dtype)

    def write_demo(self, folder: Path) -> Path:
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in self._function("demo:files", dict[str, str])().items():
            (folder / name).write_bytes(text.encode())
        return folder / f"demo-{self.name}.yaml"

    def load(self, model: Path, device: str = "auto") -> LoadedModel:
        loaded: LoadedModel = resolve_name(self.entry("predict:load"))(model, device)
        return loaded

    def predict(self, model: Path, request: PredictRequest) -> None:
        resolve_name(self.entry("predict:predict"))(model, request)

    def _holding_out(self, config: C) -> C:
        """With the files that are named after a split as that split, unless it is set."""
        if config.data.split.model_fields_set >= set(HELD_OUT):
            return config
        config = config.model_copy(deep=True)
        for name, files in held_out_by_name(self._entries(config), config.data.split).items():
            setattr(config.data.split, name, [file.url for file in files])
        return config

    def _entries(self, config: C) -> dict[str, Entries]:
        return self._function("data.files:find_files", dict[str, Entries])(config.data)

    def _files(self, config: C) -> Files:
        return {role: [file for _, own in entries for file in own] for role, entries in self._entries(config).items()}

    def _function(self, name: str, _returns: type[R]) -> Callable[..., R]:
        function: Callable[..., R] = resolve_name(self.entry(name))
        return function
