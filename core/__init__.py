"""A coding agent for self-hosted Gitea that runs as Prefect flows.

The names in `__all__` are the public API. They load on first use, because Prefect imports this
package on every `import prefect`.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "AgentError": "errors",
    "ArgumentError": "errors",
    "ErrorResult": "gitea.client",
    "Extensions": "agent.tools.extensions",
    "Gitea": "gitea.client",
    "GiteaCredentials": "blocks.credentials",
    "GiteaError": "errors",
    "GiteaRepository": "blocks.repository",
    "LLM": "blocks.llm",
    "Message": "llm.messages",
    "ModelObserver": "agent.model_observer",
    "Options": "settings",
    "Plan": "runs.plan.graph",
    "Reply": "llm.messages",
    "Request": "llm.messages",
    "Result": "result",
    "RunError": "result",
    "Tier": "safety.policy",
    "Tool": "agent.tools.toolbox",
    "ToolCall": "llm.messages",
    "Toolbox": "agent.tools.toolbox",
    "Usage": "llm.messages",
    "campaign": "flows.campaign",
    "gitea_action": "tasks.action",
    "onboard": "flows.onboard",
    "prompt": "flows.prompt",
    "review": "flows.review",
    "solve": "flows.solve",
    "trial": "flows.trial",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
