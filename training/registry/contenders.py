"""A finished run's scores, in the form that the gate judges."""

from functools import partial
from typing import Any

from stagetune.training.base.redaction import redact_all
from stagetune.training.pipeline.parts import Findings, Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.registry.gate import Contender, Contenders
from stagetune.training.registry.incumbents import Incumbents
from stagetune.training.registry.registry import Tested, Version
from stagetune.training.store.records import now


def contenders_of(run: Finished[Any], incumbents: Incumbents) -> Contenders:
    model = _contender(run, incumbents, VALIDATE, run.stages.model)  # first, since rebuilding it may mend the champion
    incumbents.check_champion()
    return Contenders(
        model=model,
        initial=_contender(run, incumbents, VALIDATE_INITIAL, run.stages.initial.name) if run.stages.initial else None,
        champion=_contender(run, incumbents, VALIDATE_CHAMPION, None) if incumbents.champion else None,
        scored_by=run.manifests[VALIDATE].key,
        objection=incumbents.objection(run),
        is_refitted=run.stages.refit is not None,
    )


def _contender(run: Finished[Any], incumbents: Incumbents, validate: str, model: str | None) -> Contender:
    """`validate` names the stage that scored it, and `model` the one that made it, if this run did."""
    if model:
        run.folder(model)  # a damaged model must be rebuilt, and scored again, before it is registered
    scores = run.folder(validate)
    digest, own_digest = (run.manifests[name].cache_key.inputs["model"].digest for name in (validate, VALIDATE))
    return Contender(
        digest,
        Scores.read(scores).metrics,
        targets={name: own.metrics for name, own in Scores.read(scores).targets.items()},
        as_version=partial(_version, run, incumbents, validate, model) if model else None,
        comparison=incumbents.plan.recipe.compare(run.folder(VALIDATE), scores) if digest != own_digest else None,
    )


def _version(run: Finished[Any], incumbents: Incumbents, validate: str, model: str, number: int) -> Version:
    is_initial, scores = validate == VALIDATE_INITIAL, Scores.read(run.folder(validate))
    findings = Findings() if is_initial else incumbents.plan.findings(run)
    return Version(
        number=number,
        recipe=incumbents.plan.recipe.name,
        created=now(),
        model=run.manifests[model].ref,
        stages={name: run.manifests[name].ref for name in ((model, validate) if is_initial else run.manifests)},
        data_digest=incumbents.plan.data_digest,
        facts=dict(findings.facts),
        dates=findings.dates,
        config=redact_all(run.config.model_dump(mode="json", exclude={"runtime", "tracking"})),
        parent=incumbents.parent.number if incumbents.parent else None,
        metrics=scores.metrics,
        split=scores.split,
        versus_baseline=scores.versus_baseline,
        targets={
            name: Tested(metrics=own.metrics, versus_baseline=own.versus_baseline)
            for name, own in scores.targets.items()
        },
        studies=scores.studies,
        config_file=str(incumbents.config_file) if incumbents.config_file else None,
        is_initial=is_initial,
    )
