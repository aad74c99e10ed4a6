"""The SQLite database of `up`'s server."""

from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from prefect.server.database.configurations import AioSqliteConfiguration
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction


class PatientSqlite(AioSqliteConfiguration):
    """Every transaction waits for the write lock before it reads.

    Most of Prefect's read first. SQLite never lets such a one wait: if another has written since, its own write fails
    at once, and the request gets a 503.
    """

    @asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction, None]:
        async with session.begin() as transaction:
            await session.execute(text("BEGIN IMMEDIATE"))
            yield transaction
