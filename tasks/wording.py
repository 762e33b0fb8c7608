"""The words for those who have no command line: people in Gitea and in the Prefect UI."""

import re

from prefect_gitea.frontend import Wording
from prefect_gitea.settings import Settings

_GITEA_FIELDS = {"gitea_url": "URL", "gitea_access_token": "token", "gitea_ca_file": "CA file"}
_MODEL_FIELDS = {
    "base_url": "base URL",
    "api_keys": "API key",
    "model": "model",
    "context_tokens": "context tokens",
    "reply_tokens": "reply tokens",
    "model_timeout": "timeout",
}


class ServedWording(Wording):
    command_line = False
    retry = "a retry"
    start_over = "ask anew"

    def __init__(self, settings: Settings, credentials: str, llm: str) -> None:
        """`credentials` and `llm` name the run's blocks. A worker's own settings beat `default`."""
        own_gitea = credentials == "default" and settings.gitea_access_token
        own_model = llm == "default" and (settings.base_url or settings.executor)
        self._home = re.escape(str(settings.home))
        self._places: dict[str, str] = {}
        for fields, own, worker, block in (
            (_GITEA_FIELDS, own_gitea, "Gitea", f"Gitea Credentials block `{credentials}`"),
            (_MODEL_FIELDS, own_model, "the model", f"LLM block `{llm}`"),
        ):
            where = f"that the agent's worker has for {worker}" if own else f"in the {block}"
            self._places |= {name: f"the {field} {where}" for name, field in fields.items()}

    def setting(self, name: str, value: str = "", *, spelled: str = "") -> str:
        place = self._places.get(name, f"the operator's option `{name}`")
        return f"{place} set to {value}" if value else place

    def without_paths(self, text: str) -> str:
        workspace = rf"{self._home}/runs/[\w-]+/[\w-]+"
        text = re.sub(workspace, "the worker's clone", re.sub(rf"{workspace}/", "", text))
        return re.sub(rf"{self._home}(?![\w-])", "$GITEA_AGENT_HOME", text)
