"""How each agent is started, and what counts as its claim of success."""

import json
import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from benchmarks.evaluation.deepswe import DeepSweTask
from benchmarks.evaluation.environment import activated, system_mounts
from benchmarks.evaluation.meter import Conditions
from benchmarks.evaluation.swebench import ProjectTask, environment_of
from benchmarks.evaluation.task import Task
from prefect_gitea.errors import UsageError

PATIENCE_SECONDS = 6 * 3600  # The limits are in calls and tokens, so a slow machine costs nobody.
COMMAND_SECONDS = 120  # In a real project, whose whole suite may take an hour.


@dataclass(frozen=True)
class Attempt:
    task: Task | ProjectTask
    conditions: Conditions
    base_url: str
    repository: Path
    home: Path
    logs: Path

    @property
    def stdout(self) -> Path:
        return self.logs / "stdout.txt"


Launch = tuple[list[str], dict[str, str]]


@dataclass(frozen=True)
class Agent:
    launch: Callable[[Attempt], Launch]
    claims_success: Callable[[Attempt], bool]


def _project_variables(attempt: Attempt) -> dict[str, str]:
    is_project = isinstance(attempt.task, ProjectTask)
    return activated(environment_of(attempt.repository)) if is_project else {}


def _gitea_agent(attempt: Attempt) -> Launch:
    task = attempt.task
    arguments = ["run", f"--prompt={task.prompt}", "-d", str(attempt.repository)]
    if isinstance(task, ProjectTask):
        arguments += [f"--timeout={COMMAND_SECONDS}", "--sandbox=required", "--no-network"]
    else:
        arguments += ["--verify", task.check]
    return [*arguments, "--ci", "--no-cache"], {
        **_project_variables(attempt),
        "PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS": "600",  # For a busy machine.
        **{key: value for key, value in os.environ.items() if key.startswith("PREFECT_")},
        "OPENAI_BASE_URL": attempt.base_url,
        "OPENAI_MODEL": attempt.conditions.model,
        "GITEA_AGENT_API": "chat",
        "GITEA_AGENT_CONTEXT_TOKENS": str(attempt.conditions.context_tokens),
        "GITEA_AGENT_MODEL_PROFILE": attempt.conditions.model_profile,
        "GITEA_AGENT_MODEL_TIMEOUT": str(PATIENCE_SECONDS),
        "GITEA_AGENT_HOME": str(attempt.home / "gitea-agent"),
    }


def _gitea_agent_claims(attempt: Attempt) -> bool:
    return json.loads(attempt.stdout.read_bytes() or "{}").get("success") is True


def _litellm(attempt: Attempt) -> dict[str, str]:
    return {
        "OPENAI_API_BASE": attempt.base_url,
        "OPENAI_API_KEY": "unused",
        "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    }


def _aider(attempt: Attempt) -> Launch:
    task, conditions = attempt.task, attempt.conditions
    if isinstance(task, ProjectTask):
        raise UsageError("Aider is not set up for real projects.")
    model = f"openai/{conditions.model}"
    metadata = attempt.home / "metadata.json"  # Without it, Aider downloads a list of models.
    sizes = {
        "max_input_tokens": conditions.context_tokens,
        "max_output_tokens": conditions.reply_tokens,
    }
    metadata.write_text(
        json.dumps({model: {"litellm_provider": "openai", "mode": "chat", **sizes}})
    )
    # Aider drops the edits of a reply that names a file which it could add to the chat.
    ignored = attempt.home / "aiderignore"
    ignored.write_text("".join(f"/{path}\n" for path in task.visible))
    named = [path for path in task.files if path in task.goal]
    return [
        *named,
        f"--message={task.prompt}",
        f"--model={model}",
        f"--model-metadata-file={metadata}",
        f"--aiderignore={ignored}",
        "--edit-format=whole",
        f"--test-cmd={task.check}",
        "--auto-test",
        f"--map-tokens={0 if named else 1024}",
        f"--timeout={PATIENCE_SECONDS}",
        # Summaries and commit messages would spend model calls on something other than the task.
        f"--max-chat-history-tokens={conditions.context_tokens}",
        "--no-auto-commits",
        "--yes-always",
        "--no-analytics",
        "--no-check-update",
        "--no-show-release-notes",
        "--no-show-model-warnings",
        "--no-detect-urls",
        "--no-suggest-shell-commands",
        "--no-pretty",
        "--no-fancy-input",
    ], _litellm(attempt) | {"BROWSER": "true"}


def _aider_claims(attempt: Attempt) -> bool:
    """Aider gives no verdict. It goes on after an edit only if the linter or the tests fail."""
    _, edited, rest = attempt.stdout.read_text(errors="replace").rpartition("Applied edit to ")
    went_on = ("Tokens: ", "reflections allowed", "litellm.", "token limit")
    return bool(edited) and not any(sign in rest for sign in went_on)


def _mini(attempt: Attempt) -> Launch:
    # It runs whatever the model writes, unasked, so that gets no network and no other process.
    isolation = "--dev /dev --proc /proc --unshare-all --die-with-parent"
    environment: dict[str, object] = {"cwd": str(attempt.repository)}
    if isinstance(attempt.task, ProjectTask):
        # Its SWE-bench prompt is about mending a fault.
        preset = "mini.yaml" if isinstance(attempt.task, DeepSweTask) else "swebench.yaml"
        model_class, mounts = "litellm", _project_mounts(attempt)
        environment["timeout"] = COMMAND_SECONDS
    else:
        is_small = attempt.conditions.model_profile == "small"
        preset = "mini_textbased.yaml" if is_small else "mini.yaml"
        model_class = "litellm_textbased" if is_small else "litellm"
        mounts = ["--ro-bind", "/", "/", "--tmpfs", "/tmp"]
    config = attempt.home / "config.yaml"
    settings = {
        "agent": {"cost_limit": 0},  # The limits are the meter's, which hold for every agent.
        "model": {"model_kwargs": {"timeout": PATIENCE_SECONDS}},
        "environment": environment | {"wrapper_args": [*mounts, *isolation.split()]},
    }
    config.write_text(json.dumps(settings))
    return [
        f"--task={attempt.task.prompt}",
        f"--model=openai/{attempt.conditions.model}",
        f"--config={preset}",
        f"--config={config}",
        f"--model-class={model_class}",
        "--agent-class=default",
        "--environment-class=bubblewrap",
        f"--output={attempt.logs / 'trajectory.json'}",
    ], _litellm(attempt) | _project_variables(attempt) | {
        "MSWEA_CONFIGURED": "true",
        "MSWEA_COST_TRACKING": "ignore_errors",
        "MSWEA_MODEL_RETRY_STOP_AFTER_ATTEMPT": "1",
    }


def _project_mounts(attempt: Attempt) -> list[str]:
    """Show the system and the project's Python, but not the data set or the mirrors."""
    (lasting_tmp := attempt.home / "tmp").mkdir()
    words: list[str | Path] = ["--bind", lasting_tmp, "/tmp", "--dir", attempt.home]
    words += system_mounts(environment_of(attempt.repository))
    # Its SWE-bench prompt names this path.
    return list(map(str, [*words, "--symlink", attempt.repository, "/testbed"]))


def _mini_claims(attempt: Attempt) -> bool:
    trajectory = json.loads((attempt.logs / "trajectory.json").read_bytes())
    return bool(trajectory["info"]["exit_status"] == "Submitted")


AGENTS = {
    "gitea-agent": Agent(_gitea_agent, _gitea_agent_claims),
    "aider": Agent(_aider, _aider_claims),
    "mini-swe-agent": Agent(_mini, _mini_claims),
}
