"""A coding agent for self-hosted Gitea that runs as Prefect flows.

The names in `__all__` are the public API. They load on first use, because Prefect imports this
package on every `import prefect`.
"""

from importlib import import_module
from typing import Any

_EXPORTS = {
    "AgentError": "errors",
    "ErrorResult": "gitea.client",
    "Gitea": "gitea.client",
    "GiteaCredentials": "blocks.credentials",
    "GiteaError": "errors",
    "GiteaRepository": "blocks.repository",
    "ArgumentError": "errors",
    "gitea_action": "tasks.action",
    "Extensions": "tools.extensions",
    "LLM": "blocks.llm",
    "Message": "llm.messages",
    "Reply": "llm.messages",
    "Request": "llm.messages",
    "Tool": "tools.handlers",
    "ToolCall": "llm.messages",
    "Toolbox": "tools.handlers",
    "Usage": "llm.messages",
    "prompt": "flows.prompt",
    "Options": "settings",
    "Result": "result",
    "RunError": "result",
    "solve": "flows.solve",
    "review": "flows.review",
    "Plan": "plan.graph",
    "Tier": "safety.policy",
}

__all__ = list(_EXPORTS)


def __getattr__(name: str) -> Any:
    if name not in _EXPORTS:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_EXPORTS[name]}"), name)


def __dir__() -> list[str]:
    return __all__
