"""The report is an artifact like any other, so that an unchanged run draws nothing."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from stagetune.training.pipeline.recipe import Finished
from stagetune.training.pipeline.stage import CACHE_DATA_CHAMPION, PROBE, REFIT, REPORT, VALIDATE_CHAMPION
from stagetune.training.report.page import REPORT_VERSION, write_report
from stagetune.training.report.standings import Standings
from stagetune.training.store.artifacts import Manifest
from stagetune.training.store.keys import CacheKey, Input
from stagetune.training.store.records import DamagedError

_NOT_THE_MODELS = (PROBE, CACHE_DATA_CHAMPION, VALIDATE_CHAMPION, REFIT)


def publish_report(run: Finished[Any], standings: Standings, pin: Callable[[str], None]) -> Manifest:
    """`pin` keeps a key from the collector."""
    artifacts = run.plan.store.artifacts
    shown = {name: manifest for name, manifest in run.manifests.items() if name not in _NOT_THE_MODELS}
    key = CacheKey(
        kind=REPORT,
        version=REPORT_VERSION,
        settings=standings.model_dump(mode="json"),
        inputs={name: Input(digest=manifest.key + manifest.digest) for name, manifest in shown.items()},
    )
    pin(key.digest)
    found = artifacts.lookup(key.kind, key.digest)
    if found.manifest:
        with suppress(DamagedError):
            artifacts.open(found.manifest)
            return found.manifest
    output = artifacts.begin(key)
    write_report(output, run.plan.recipe, standings, run.findings, shown, run.folder)
    return artifacts.publish(key, found.next_generation, output, {}, [])
