"""The cache-data stage: the user's price files become `Bars`."""

from pathlib import Path
from typing import Any

from filelock import FileLock

from stagetune.training.forecasting.data.bars import writing_bars
from stagetune.training.forecasting.reading.dataset import Dataset
from stagetune.training.forecasting.reading.parallel import parse_on_every_core
from stagetune.training.forecasting.reading.parse_cache import Parser, units
from stagetune.training.forecasting.reading.settings import Reading
from stagetune.training.forecasting.reading.spill import Parsed
from stagetune.training.forecasting.reading.summary import check_columns_were_found, notes, unused_columns, warnings
from stagetune.training.pipeline.job import Job


def cache_data(job: Job[Any]) -> None:
    folder = job.cache / "parsed-bars"
    folder.mkdir(parents=True, exist_ok=True)
    wanted = units(job.files["data"])
    in_use: set[Path] = set()

    def parse(settings: Reading) -> list[Parsed]:
        parser = Parser(folder, settings)
        parsed = parse_on_every_core(parser, wanted, lambda done, total: job.progress(done, total, "reading files"))
        if unchanged := parser.count_unchanged(parsed):
            job.log(f"parsed {len(wanted) - unchanged:,} of {len(wanted):,} files; the others were unchanged")
        in_use.update(each.path for each in parsed)
        return parsed

    with FileLock(folder.with_suffix(".lock")):  # another run of this name could clear away files in use
        dataset = Dataset.of(parse, job.config.data)
        check_columns_were_found(dataset, job.config.data)
        symbols = len(dataset.symbols)
        with writing_bars(job.output, job.config.data.jumps) as writer:
            for symbol, times, values in dataset.chunks():
                writer.add(symbol, times, values)
                job.progress(len(dataset.series), symbols, "sorting symbols")
            writer.clocks, writer.adjusted = dataset.clocks, dataset.adjusted
        for stale in set(folder.iterdir()) - in_use:
            stale.unlink(missing_ok=True)
    job.note(**notes(dataset))
    if silent := [
        table.name for table in dataset.tables if table.rows and not {"volume", "amount"} & set(table.columns)
    ]:
        job.log(f"{silent[0]} has no column known as a volume, so it is 0; data.columns can name one")
    if unused := unused_columns(dataset):
        job.log(f"columns not used: {', '.join(unused[:12])}{', ...' * (len(unused) > 12)}")
    for warning in warnings(dataset):
        job.warn(warning)
