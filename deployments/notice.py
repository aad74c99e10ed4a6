"""Keeps a server's verdict history true when a person changes the champion."""

from contextlib import suppress
from typing import Any

from stagetune.deployments.address import login_for, server_urls
from stagetune.training.config.schema import Config
from stagetune.training.pipeline.recipe import Recipe


def tell_of_champion(recipe: Recipe[Any], config: Config, why: str) -> None:
    """A server that cannot be reached is told by the next run."""
    for url in server_urls():
        from prefect.client.orchestration import get_client

        from stagetune.deployments.connection import prefect_settings
        from stagetune.tasks.runtime.prefect.artifacts import Verdicts
        from stagetune.tasks.runtime.prefect.patches import keep_prefect_off_the_terminal

        keep_prefect_off_the_terminal()
        settings = prefect_settings(PREFECT_API_URL=url, PREFECT_CLIENT_MAX_RETRIES=1, **login_for(url))
        with suppress(Exception), settings, get_client({"timeout": 10}, sync_client=True) as client:
            if (verdicts := Verdicts(client, recipe, config)).are_outdated():
                client.create_artifact(verdicts.of_change(why))
