"""The warnings that need several stages. Every rerun asks for them, so they import no torch and draw nothing."""

from collections.abc import Iterator
from contextlib import suppress

from stagetune.training.base.errors import InputError
from stagetune.training.forecasting.config import ForecastConfig
from stagetune.training.forecasting.data.index import WindowIndex
from stagetune.training.forecasting.data.times import format_time
from stagetune.training.forecasting.families import FAMILIES
from stagetune.training.forecasting.reading.price_files import is_price_file
from stagetune.training.forecasting.reading.rules.quality import harmless_findings
from stagetune.training.forecasting.scoring.evaluation import Evaluation
from stagetune.training.pipeline.parts import Finished
from stagetune.training.pipeline.scores import Scores
from stagetune.training.pipeline.stage import VALIDATE, VALIDATE_CHAMPION, VALIDATE_INITIAL
from stagetune.training.sources.listing import list_files

_CONTENDERS = {
    VALIDATE: "An ancestor of this model",
    VALIDATE_INITIAL: "The starting model",
    VALIDATE_CHAMPION: "The champion",
}


def warnings(run: Finished[ForecastConfig]) -> list[str]:
    index, evaluation = WindowIndex.read(run.folder("build-buckets")), Evaluation.read(run.folder(VALIDATE))
    found = []
    if evaluation.split == "validation":
        found.append(
            "There is no test split. The scores come from the validation split, which also chose the model and fitted "
            "its bands, so they flatter it. Set data.split.test."
        )
    found += _partial_columns(run)
    found += _passed_over(run)
    found += _idle_backbone(run, evaluation)
    scores = Scores.read(run.folder(VALIDATE))
    initial = Scores.read(run.folder(VALIDATE_INITIAL)) if VALIDATE_INITIAL in run.notes else None
    found += FAMILIES[run.config.predictor.family].warnings(scores, initial)
    if (cutoff := evaluation.lineage.cutoff) and cutoff >= index.periods["validation"].first.date():
        found.append(
            f"The pretrained weights may have seen bars up to {cutoff}, their cutoff, so the backbone is neither "
            "calibrated nor scored before then. To judge it, add newer bars, or start from scratch under another "
            "`name`. For weights that stop earlier, set predictor.cutoff."
        )
    return found


def harmless(run: Finished[ForecastConfig]) -> dict[str, str]:
    return harmless_findings(run.notes["cache-data"]) | {line: line for line in _passed_over(run)}


def _passed_over(run: Finished[ForecastConfig]) -> Iterator[str]:
    """Such files are in no stage's key, so only a fresh look can name them."""
    with suppress(InputError):
        listed = [file for file in list_files(run.config.data.path) if not run.store.owns(file.url)]
        others = [file.name for file in listed if not is_price_file(file)]
        if names := [name for name in others if not name.endswith((".yaml", ".yml"))]:
            yield f"Passed over as not price files: {', '.join(names[:5])}{', ...' * (len(names) > 5)}."


def _partial_columns(run: Finished[ForecastConfig]) -> Iterator[str]:
    for stage, who in _CONTENDERS.items():
        if stage in run.notes and (evaluation := Evaluation.read(run.folder(stage))).left_out:
            assert evaluation.used_until
            kept = evaluation.origins - evaluation.left_out
            column = f"has only the {kept:,} later forecasts, of {evaluation.origins:,}" if kept else "is empty"
            yield (
                f"{who} used bars up to {format_time(evaluation.used_until)}, which reaches into the "
                f"{evaluation.split} period. Its column {column}; a verdict compares only forecasts that both have."
            )


def _idle_backbone(run: Finished[ForecastConfig], evaluation: Evaluation) -> Iterator[str]:
    if run.config.parts and not evaluation.uses_backbone:
        seconds = sum(run.notes[f"finetune-{part}"].get("seconds", 0) for part in run.config.parts)
        cost = f"{seconds / 60:,.0f} minutes" if seconds >= 120 else f"{seconds} seconds"
        yield (
            f"The backbone earned no weight, so it has no part in the forecast and is not refitted. Its training steps "
            f"took {cost}. To do without it, set predictor.init to none."
        )
