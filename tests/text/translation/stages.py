"""Runs the data stages alone, with no store."""

from dataclasses import dataclass, field
from pkgutil import resolve_name

from stagetune.training.config.select import restrict
from stagetune.training.pipeline.job import Job
from stagetune.training.sources.resolver import Resolver
from stagetune.training.text.translation.config import TranslationConfig
from stagetune.training.text.translation.recipe import RECIPE


@dataclass
class Prepared:
    config: TranslationConfig
    folders: dict = field(default_factory=dict)
    notes: dict = field(default_factory=dict)
    warnings: list = field(default_factory=list)


def prepare(folder, until="build-buckets", **settings):
    config = TranslationConfig.model_validate({"name": "test", **settings}, context={"folder": folder})
    resolver, done = Resolver(folder / "digests.json"), Prepared(config)
    data = RECIPE.data(config, resolver)
    files = {role: source.files for role, source in data.items()}
    stages = RECIPE.stages(config, data, resolver, None).by_name()
    for stage in (stages[name] for name in ("cache-data", "finetune-tokenizer", "build-buckets")):
        output, events = folder / stage.name, []
        output.mkdir(parents=True)
        job = Job(restrict(config, stage.reads), output, folder, done.folders, files=files, emit=events.append)
        resolve_name(stage.entry)(job)
        done.folders[stage.name] = output
        done.notes[stage.name] = next(event["facts"] for event in events if event["kind"] == "note")
        done.warnings += [event["message"] for event in events if event["kind"] == "warning"]
        if stage.name == until:
            break
    return done
