"""The pipeline. Each task takes the artifacts it needs, and is skipped when the store already has its own."""

from typing import Any, NamedTuple

from prefect import flow
from prefect.client.schemas.objects import State

from stagetune.tasks.build_buckets import build_buckets
from stagetune.tasks.cache_data import cache_data
from stagetune.tasks.calibrate import calibrate, prepare_initial
from stagetune.tasks.choose_covariates import choose_covariates
from stagetune.tasks.finetune_head import finetune_head
from stagetune.tasks.finetune_predictor import finetune_predictor
from stagetune.tasks.finetune_tokenizer import finetune_tokenizer
from stagetune.tasks.probe_batch_size import probe_batch_size
from stagetune.tasks.promote import promote
from stagetune.tasks.prune_checkpoints import prune_checkpoints
from stagetune.tasks.refit import refit
from stagetune.tasks.report import report
from stagetune.tasks.runtime.artifact import Artifact
from stagetune.tasks.runtime.drivers.finetune import deployed_run
from stagetune.tasks.runtime.prefect.flow_run import execute_in_flow_run, run_name
from stagetune.tasks.runtime.run import Run
from stagetune.tasks.validate import validate, validate_champion, validate_initial


class Trained(NamedTuple):
    data: Artifact
    buckets: Artifact
    micro_batch: Artifact
    model: Artifact


def train(run: Run) -> Trained:
    """From the user's files to a model. Registers nothing."""
    data = cache_data(run)
    if run.recipe.tokenizes_first:  # text: lengths are counted in tokens
        tokenizer = finetune_tokenizer(run, data)
        buckets = build_buckets(run, data, tokenizer)
        micro_batch = probe_batch_size(run, data, buckets, tokenizer)
    else:  # price bars: the tokenizer is a network, trained on the buckets
        buckets = build_buckets(run, data)
        if run.stages.choose_covariates:  # before the long stages, since it stops a run whose columns leak
            buckets = choose_covariates(run, data, buckets)
        micro_batch = probe_batch_size(run, data, buckets)
        tokenizer = finetune_tokenizer(run, data, buckets, micro_batch)
    predictor = finetune_predictor(run, data, buckets, tokenizer, micro_batch)
    head = finetune_head(run, data, buckets, tokenizer, predictor) if run.stages.finetune_head else predictor
    model = calibrate(run, data, buckets, tokenizer, predictor, head)
    return Trained(data, buckets, micro_batch, model)


def pipeline(run: Run) -> None:
    """The one body: a deployment and `stagetune run` give it a `Run`, and `stagetune plan` a `DryRun`."""
    data, buckets, micro_batch, model = train(run)

    scores = [validate(run, data, buckets, model)]
    if run.stages.initial:  # a pretrained start has to be beaten
        initial = prepare_initial(run, data, buckets, model)
        scores.append(validate_initial(run, data, buckets, model, initial))
    if champion := run.incumbents and run.incumbents.champion:
        scores.append(validate_champion(run, data, buckets, model, champion))

    promotion = promote(run, scores)
    # A forecaster is served once it has learnt from the held-out bars too.
    served = refit(run, data, micro_batch, promotion) if run.stages.refit else promotion
    prune_checkpoints(run, report(run, promotion, served))


@flow(name="sequential-finetune", flow_run_name=run_name, persist_result=False, retries=0)
def sequential_finetune(
    config: str = "",
    overrides: list[str] | dict[str, Any] | str = [],  # noqa: B006  (the run form would show None as a type to choose)
    force: list[str] | str = [],  # noqa: B006
) -> State[Any]:
    """Fine-tunes a model, skipping what is already done, and promotes it if it is better.

    Args:
        config: The path of a Stagetune config file, on the machine that runs the flow. Blank runs the demo.
        overrides: Settings to change for this run, each as KEY=VALUE, such as predictor.steps=500.
        force: Stages to run again although they are done, such as finetune-predictor, or all.
    """
    return execute_in_flow_run("run", pipeline, lambda: deployed_run(config, overrides, force))
