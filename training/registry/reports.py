"""Each version's reports. A report's manifest says whose it is, so nothing else has to."""

from stagetune.training.pipeline.stage import REPORT
from stagetune.training.registry.registry import State
from stagetune.training.store.artifacts import Artifacts, Manifest


def reports_of(artifacts: Artifacts, name: str, state: State) -> dict[int, list[Manifest]]:
    """By retained version, newest first. A starting model has those of the model that failed to beat it."""
    manifests = (each for key in artifacts.keys(REPORT) for each in artifacts.generations(REPORT, key).values())
    own = [manifest for manifest in manifests if manifest and manifest.cache_key.settings.get("name") == name]
    own.sort(key=lambda manifest: manifest.created, reverse=True)
    reports = {}
    for version in state.retained:
        beaten = [past.challenger for past in state.judgements if past.champion == version.number]
        subject = beaten[0] if version.is_initial and beaten else version.number
        reports[version.number] = [report for report in own if report.cache_key.settings.get("version") == subject]
    return reports
