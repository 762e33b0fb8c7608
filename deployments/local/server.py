"""Prefect's own command line, with a server whose writers wait for SQLite in turn.

Most of Prefect's endpoints begin a deferred transaction, read, and then write. If anything was
committed in between, SQLite refuses that write at once, whatever its busy timeout, and the answer
is 503. A transaction that takes the write lock first cannot be refused so.
"""

import asyncio
import runpy
from collections.abc import AsyncGenerator
from contextlib import asynccontextmanager

from prefect.server.database.configurations import AioSqliteConfiguration
from prefect.server.database.dependencies import provide_database_interface, set_database_config
from sqlalchemy import text
from sqlalchemy.ext.asyncio import AsyncSession, AsyncSessionTransaction

WAIT_SECONDS = 60
"""As SQLite's busy timeout in Prefect."""
_writer = asyncio.Lock()


class SerialSqlite(AioSqliteConfiguration):
    @asynccontextmanager
    async def begin_transaction(
        self, session: AsyncSession, with_for_update: bool = False
    ) -> AsyncGenerator[AsyncSessionTransaction, None]:
        # Writers that waited inside SQLite would each hold a connection, and leave readers none.
        async with asyncio.timeout(WAIT_SECONDS):
            await _writer.acquire()
        try:
            async with session.begin() as transaction:
                await session.execute(text("BEGIN IMMEDIATE"))
                yield transaction
        finally:
            _writer.release()


if __name__ == "__main__":
    if isinstance(usual := provide_database_interface().database_config, AioSqliteConfiguration):
        set_database_config(SerialSqlite(usual.connection_url))
    runpy.run_module("prefect", run_name="__main__")
