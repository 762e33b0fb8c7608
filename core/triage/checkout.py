"""The limits of a triage, and the checkout that it looks at. None of them depends on the model."""

import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from prefect_gitea.agent.services import Services
from prefect_gitea.agent.tools.coding import shortened
from prefect_gitea.agent.tools.toolbox import built_in
from prefect_gitea.llm.meter import DEFAULT_LIMIT
from prefect_gitea.reviews.trees import objection_to_commands, throwaway_folder, try_set_up
from prefect_gitea.safety.policy import Tier
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.clone import Clone, remote_of
from prefect_gitea.workspace.sandbox.shell import Outcome
from prefect_gitea.workspace.store import remove
from prefect_gitea.workspace.workspace import Workspace

MOST_STEPS = 12
COMMAND_SECONDS = 60


def confine(settings: Settings) -> Settings:
    """Withdraw whatever the operator grants to runs that a maintainer has asked for."""
    tokens = settings.max_tokens_total or DEFAULT_LIMIT
    return settings.model_copy(
        update={
            "network": False,
            "max_tokens_total": min(tokens, settings.triage_tokens),
            "max_steps": min(settings.max_steps, MOST_STEPS),
            **dict.fromkeys(("pass_env", "setup_env", "mounts", "setup_mounts"), ()),
        }
    )


@dataclass(frozen=True)
class Commands:
    """Runs each command on the checked-out commit, and undoes what it changed."""

    workspace: Workspace
    setup_failed: bool

    def run(self, command: str) -> Outcome:
        scratch = self.workspace.shell.scratch.on_host
        before = set(scratch.iterdir())
        timed = f'exec timeout -k 1 {COMMAND_SECONDS} "$0" -c {shlex.quote(command)}'
        outcome = self.workspace.check(timed)
        for left in set(scratch.iterdir()) - before:
            remove(left)
        return outcome.model_copy(update={"command": command})

    @built_in(Tier.DANGEROUS)
    def bash(self, command: str) -> str:
        """Run a command in the checkout's root. What it writes is gone afterwards."""
        outcome = self.run(command)
        return f"{shortened(outcome.output, '')}\n[exit status {outcome.exit_code}]".lstrip("\n")


@dataclass(frozen=True)
class Checkout:
    root: Path
    commit: str
    commands: Commands | None
    """None where no command may run, as without the sandbox."""


@contextmanager
def open_checkout(services: Services, repo: str) -> Iterator[Checkout]:
    """Check the default branch out and set it up, before the model has read anything."""
    remote = remote_of(services.gitea, repo)
    with throwaway_folder(services.settings) as state:
        clone = Clone(remote, state, services.settings, services.stop, services.emit)
        clone.make()
        commit = clone.checkout.tip(remote.default_branch)
        assert commit
        # A submodule is another repository, which the author may not be allowed to read.
        clone.checkout.start("triage", commit)
        if objection := objection_to_commands(services):
            services.say(f"Nothing is run, because {objection}.")
            yield Checkout(clone.root, commit, None)
            return
        has_submodules = (clone.root / ".gitmodules").exists()
        with clone.open(commit, untouched=True) as workspace:
            if has_submodules:  # Other runs have built theirs with them.
                workspace.cache = None
            is_set_up = try_set_up(services, workspace)
            yield Checkout(clone.root, commit, Commands(workspace, setup_failed=not is_set_up))
