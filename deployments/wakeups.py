"""Learning from Prefect's event stream that there is work, so that nothing has to poll quickly."""

import asyncio
from collections.abc import Callable
from contextlib import suppress

from prefect.events.clients import get_events_subscriber
from prefect.events.filters import EventFilter, EventNameFilter

RECONNECT_SECONDS = 5
COMMIT_SECONDS = 0.1
"""The server sends a state's event just before it commits the state."""
_ROUTINE = ("Pending", "Submitting", "Running", "heartbeat")


async def on_state_changes(wake: Callable[[], object]) -> None:
    """Call `wake` whenever a flow run is queued, paused or ended.

    An event can be lost, so whoever is woken also looks on a timer, and reports a lost server then.
    """
    names = EventNameFilter(
        prefix=["prefect.flow-run."], exclude_name=[f"prefect.flow-run.{n}" for n in _ROUTINE]
    )
    while True:
        with suppress(Exception):
            async with get_events_subscriber(EventFilter(event=names), 0) as events:
                wake()
                async for _ in events:
                    asyncio.get_running_loop().call_later(COMMIT_SECONDS, wake)
        await asyncio.sleep(RECONNECT_SECONDS)
