"""What choose-covariates reads. Every `plan` asks, so a file is parsed only if `data.until` makes that necessary."""

from dataclasses import replace
from functools import partial
from pathlib import Path

from stagetune.training.base.hashing import digest_json
from stagetune.training.config.select import select
from stagetune.training.forecasting.config import DataSettings, ForecastConfig
from stagetune.training.forecasting.reading.price_files import may_be_a_table
from stagetune.training.forecasting.reading.settings import EXCHANGE_CODE, JOINING_KEYS, READER_VERSION, READING_KEYS
from stagetune.training.pipeline.stage import Stage, after
from stagetune.training.sources.resolver import Resolver
from stagetune.training.sources.source import Source, SourceFile


def covariate_sources(config: ForecastConfig, prices: Source, resolver: Resolver) -> dict[str, Source]:
    """The files that may hold covariates, and a file of closed days. Their content counts, and not their paths.

    They are no part of `Recipe.data`, or a changed value would give a warm start another parent.
    """
    data, sources = config.data, {}
    if data.covariates:
        own = resolver.files(data.covariates.path, keep=may_be_a_table).files if data.covariates.path else ()
        sources["covariates"] = source = source_of(*(prices.files or ()), *(own or ()))
        if data.until:
            from stagetune.training.forecasting.reading.covariates.read import digest_of_covariates

            question = ["covariates", READER_VERSION, source.digest, select(config, READING_KEYS)]
            digest = resolver.remembered(
                question, partial(digest_of_covariates, source.files or (), prices.files or (), data)
            )
            sources["covariates"] = replace(source, digest=digest)
    if data.calendar and not EXCHANGE_CODE.fullmatch(data.calendar):
        file = resolver.files(data.calendar)
        digest = _digest_of_closed_days(data) if data.until else " ".join(each.digest for each in file.files or ())
        sources["calendar"] = replace(file, digest=digest)
    return sources


def _digest_of_closed_days(data: DataSettings) -> str:
    """Up to the weekday after `data.until`, which makes the last bar one before a holiday or not."""
    import numpy as np

    from stagetune.training.forecasting.reading.given_times import times_in_file

    days = times_in_file(Path(data.calendar or ""), data).astype("M8[D]")
    last = np.busday_offset(np.datetime64(data.cutoff or 0, "us").astype("M8[D]"), 1, "backward")
    return digest_json(days[days <= last].astype(str).tolist())


def source_of(*given: SourceFile) -> Source:
    """Each once, since one folder may lie inside the other."""
    files = tuple({file.url: file for file in given}.values())
    parts = {file.name: file.digest[:12] for file in files}
    return Source(digest_json([(file.name, file.digest) for file in files]), f"{len(files)} files", parts, files)


def covariates_stage(function: str, sources: dict[str, Source]) -> Stage:
    reading = [key for key in READING_KEYS if key not in JOINING_KEYS]
    return Stage(
        f"{__package__}.covariates:{function}",
        version=READER_VERSION + 2,  # it reads files too
        reads=(*reading, "data.targets", *([] if "calendar" in sources else ["data.calendar"])),
        inputs={**after("cache-data", "build-buckets"), **sources},
    )
