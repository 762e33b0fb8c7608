"""`POST /webhook` and `GET /health`."""

import asyncio
from collections.abc import Callable
from concurrent.futures import Future

from fastapi import FastAPI, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import ValidationError

from prefect_gitea.errors import AgentError, explain
from prefect_gitea.triggers.events import Event, is_signed

LARGEST_BODY = 10 * 1024 * 1024
RECORD_SECONDS = 4
"""Gitea gives up after 5."""

Accept = Callable[[str, Event], Future[None] | None]
"""Takes an event and its type. Gives None to ignore it, or else what ends when it is recorded."""


def receiver(secret: str | None, accept: Accept, problems: Callable[[], list[str]]) -> FastAPI:
    """The web application that takes deliveries. Without a secret, it accepts none."""
    app = FastAPI(openapi_url=None)
    deliveries = 0

    @app.get("/health")
    def health() -> JSONResponse:
        if found := problems():
            return JSONResponse(
                {"status": "down", "problems": found, "deliveries": deliveries}, 503
            )
        return JSONResponse({"status": "ok", "deliveries": deliveries})

    @app.post("/webhook")
    async def webhook(request: Request) -> JSONResponse:
        nonlocal deliveries
        body, headers = await _read(request), request.headers
        if not is_signed(secret, body, headers.get("X-Gitea-Signature", "")):
            raise HTTPException(401, "The signature is missing or wrong.")
        try:
            event = Event.model_validate_json(body)
        except ValidationError as error:
            raise HTTPException(400, f"This is no event of Gitea's: {explain(error)}") from None
        deliveries += 1
        kind = headers.get("X-Gitea-Event-Type") or headers.get("X-Gitea-Event", "")
        if not (recorded := accept(kind, event)):
            return JSONResponse({"status": "ignored"})
        try:
            await asyncio.wait_for(asyncio.shield(asyncio.wrap_future(recorded)), RECORD_SECONDS)
        except (AgentError, TimeoutError):
            raise HTTPException(503, "Prefect did not record it. A sweep will find it.") from None
        return JSONResponse({"status": "recorded"}, 202)

    return app


async def _read(request: Request) -> bytes:
    too_large = HTTPException(413, "The body is over 10 MB.")
    if int(request.headers.get("Content-Length", 0)) > LARGEST_BODY:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise too_large
    return bytes(body)
