"""The Prefect events by which an automation learns what needs a person."""

from typing import Literal
from uuid import UUID, uuid5

from prefect.events import emit_event
from prefect.runtime import flow_run
from prefect.utilities.urls import url_for

from prefect_gitea.agent.services import Services
from prefect_gitea.markdown import code

Kind = Literal["pull-request.opened", "question.asked", "run.failed", "budget.reached"]
_WORDS: dict[Kind, str] = {
    "pull-request.opened": "opened a pull request",
    "question.asked": "has a question",
    "run.failed": "failed",
    "budget.reached": "reached a budget",
}
_NAMESPACE = UUID("6f0f3d0e-5b1c-4c55-9d0b-0a5c8e1f7a42")


def emit_here(
    services: Services, kind: Kind, text: str, url: str | None = None, once: str | None = None
) -> None:
    """Emit an event about the current flow run."""
    name, text = flow_run.name or "", services.screen.mask(text)
    emit(kind, services.flow_run_id, name, services.repo, text, url, once)


def emit(
    kind: Kind,
    run: UUID | str,
    name: str,
    repo: str | None,
    text: str,
    url: str | None = None,
    once: str | None = None,
) -> None:
    """Emit an event about the flow run `run`. Events with the same `once` have the same id."""
    url = url or url_for("flow-run", obj_id=run)
    # As code, nothing in a title or an error is a mention or a link. Slack reads `<` even there.
    quoted = f"{code(name)} {_WORDS[kind]}: {code(text, 500)}".replace("<", "\u2039")
    emit_event(
        f"gitea-agent.{kind}",
        resource={
            "prefect.resource.id": f"prefect.flow-run.{run}",
            "prefect.resource.name": name,
            "gitea-agent.repo": (repo or "").lower(),
        },
        payload={
            "repo": repo,
            "text": text,
            "url": url,
            "message": f"{quoted} {url or ''}".strip(),
        },
        id=uuid5(_NAMESPACE, f"{kind} {once}") if once else None,
    )
