"""Where a config's page is. `up` lists its pages in a Prefect variable, which a team's server does not have."""

from collections.abc import Iterable
from urllib.parse import quote

from prefect.client.orchestration import SyncPrefectClient
from prefect.variables import Variable

from stagetune.training.base.hashing import digest_json
from stagetune.training.config.schema import Config

ROOT = "/stagetune"
_VARIABLE = "stagetune_pages"


def page_path(name: str) -> str:
    return f"{ROOT}/{quote(name, safe='')}"


def announce_pages(configs: Iterable[Config]) -> None:
    Variable.set(_VARIABLE, [_mark(config) for config in configs], overwrite=True)


def page_of(client: SyncPrefectClient, config: Config) -> str | None:
    """Without a host, so that it holds through a tunnel. The list of pages, for a config that has none."""
    if (pages := client.read_variable_by_name(_VARIABLE)) is None or not isinstance(pages.value, list):
        return None
    return page_path(config.name) if _mark(config) in pages.value else f"{ROOT}/"


def _mark(config: Config) -> str:
    return digest_json([config.name, config.runtime.store])[:12]
