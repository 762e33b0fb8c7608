"""The run that proposes an `agent.toml`: what the model is told, and how its file is judged."""

import json
import re
import tomllib
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Self

from prefect_gitea.agent.services import Services
from prefect_gitea.errors import UsageError
from prefect_gitea.llm.prompts import render
from prefect_gitea.markdown import inert
from prefect_gitea.option_types import Rules
from prefect_gitea.result import Result
from prefect_gitea.runs.context import Run
from prefect_gitea.runs.entries import NodeEnded
from prefect_gitea.runs.job import Job
from prefect_gitea.runs.onboarding.rehearsal import BaseBranch, Rehearsal
from prefect_gitea.runs.onboarding.suggestion import suggested_config
from prefect_gitea.safety.policy import SHELL, Tier
from prefect_gitea.verify.commands import typed
from prefect_gitea.verify.failure import CheckError, Failure
from prefect_gitea.verify.verdict import Verdict, listed
from prefect_gitea.workspace.clone import remote_of
from prefect_gitea.workspace.codemap.languages import Sources
from prefect_gitea.workspace.config import PATH, RECIPE_KEYS, parse_rules, read_rules

GOAL = "Tell the agent how to set up and check this repository"
SHOWN_PROBLEMS = 5
PROBLEM_TOKENS = 600


@dataclass(frozen=True)
class Onboarding:
    base: BaseBranch
    found: Rehearsal
    """How the base branch fares as it is."""

    @classmethod
    def begin(cls, services: Services, repo: str, branch: str | None) -> Self:
        """Try the branch as it is. No model is called."""
        remote = remote_of(services.gitea, repo)
        settings = services.settings.model_copy(update={"verify": None})
        if not services.policy.allows_shell:
            services.policy.require(SHELL, Tier.DANGEROUS)
        name = branch or remote.default_branch
        base = BaseBranch(remote, name, settings, services.stop, services.emit)
        found = base.rehearse()
        services.draft.checks = [row.result for row in found.rows]
        for problem in found.problems:
            services.say(f"On {name}, {problem.what}.")
        return cls(base, found)

    def nothing_needed(self, services: Services) -> Result:
        is_given = self.found.config.given != Rules()
        need = "Its configuration needs no change" if is_given else f"No {PATH} is needed"
        services.draft.outcome = "unchanged"
        said = f"{need}: the checks pass on {self.base.name}."
        return services.conclude("\n".join([said, *self.found.lines()]))

    def job(self, approval: bool = False) -> Job:
        hint = render(
            "runs/onboarding/hint",
            path=PATH,
            config=suggested_config(self.found.config.recipe),
            rows=list(self.found.lines()),
            problems=[each.within(PROBLEM_TOKENS) for each in self.found.problems[:SHOWN_PROBLEMS]],
        )
        repo, base = self.base.remote.name, self.base.name
        return Job(GOAL, repo, base=base, hint=hint, approval=approval, onboarding=True)

    def judge(self, run: Run) -> Verdict:
        """Prove the model's file on the base branch, and cut it down to the keys that it needs."""
        written = text = Sources(run.workspace.root).text(PATH)
        before = read_rules(run.workspace.root, run.opened.base_commit)
        rules = _parsed(text, before)
        if (proof := self.base.rehearse(rules)).problems:
            run.services.draft.checks = [row.result for row in proof.rows]
            failures = (replace(p, what=f"With your file, {p.what}") for p in proof.problems)
            raise CheckError(Failure.joined(list(failures)))
        dropped, usual = [], self.found
        # `verify` goes first: without it, the checks keep following the workflows.
        for key in reversed(RECIPE_KEYS):
            fewer = rules.model_copy(update={key: None})
            if getattr(rules, key) in (None, getattr(before, key)) or fewer == before:
                continue
            if (shorter := without_key(text, key)) is None:
                continue
            again = self.base.rehearse(fewer, to_the_end=key == "verify")
            if not again.problems and again.passes >= proof.passes:
                text, rules, proof = shorter, fewer, again
                dropped.append(key)
            elif key == "verify" and not before.verify:
                usual = again
        omitted = _omitted(rules, usual)
        if text != written:
            _rewrite(run, text)
        remark = f"Without this change, {inert(self.found.problems[0].what)}."
        if dropped:
            remark += f" The checks also pass without {listed(dropped)}, so the file leaves it out."
        if rules.verify and self.found.config.from_workflows:
            remark += " `verify` runs in place of the workflows' checks, and will not follow them."
        if omitted:
            remark += f" It does not run these as they stand: {listed(omitted)}."
        *rows, last = proof.rows
        run.services.draft.checks = [row.result for row in proof.rows]
        return Verdict(rows=(*rows, replace(last, remark=remark)), files=(PATH,))


def _omitted(rules: Rules, usual: Rehearsal) -> list[str]:
    """Name the checks that `verify` displaces. Raises `CheckError` if one of them passes here."""
    if not rules.verify:
        return []
    given, recipe = _spaced(" && ".join(rules.verify)), usual.config.recipe
    lacking = [
        spec
        for spec in recipe.checks
        if not spec.left_to_ci
        if not re.search(rf"(?:^| ){re.escape(_spaced(spec.command))}(?: &&| \)|$)", given)
    ]
    passing = (row.spec for row in usual.rows if row.status == "passed" and row.spec in lacking)
    if commands := [typed(spec, recipe.env) for spec in passing]:
        what = "`verify` leaves out checks that pass here. Add these to it, word for word"
        raise CheckError(Failure(what, json.dumps(commands, ensure_ascii=False, indent=2)))
    return [spec.name for spec in lacking]


def _spaced(command: str) -> str:
    return " ".join(command.split())


def _parsed(text: str, before: Rules) -> Rules:
    try:
        rules = parse_rules(text.encode())
    except UsageError as error:
        raise CheckError(Failure(str(error))) from None
    if (rules.protected, rules.review) != (before.protected, before.review):
        raise CheckError(Failure(f"Leave `protected` and `[review]` in {PATH} as they were"))
    if rules == before:
        raise CheckError(Failure(f"{PATH} sets nothing new, so the checks still fail"))
    return rules


def without_key(text: str, key: str) -> str | None:
    """Cut a key and the comment above it out of a TOML text. None if its lines are not found."""
    wanted = {name: value for name, value in tomllib.loads(text).items() if name.lower() != key}
    lines = text.splitlines(keepends=True)
    for at in (n for n, line in enumerate(lines) if re.match(rf"(?i)\s*{key}\s*=", line)):
        start = at
        while start and lines[start - 1].lstrip().startswith("#"):
            start -= 1
        for end in range(at + 1, len(lines) + 1):
            with suppress(tomllib.TOMLDecodeError):
                if tomllib.loads(rest := "".join(lines[:start] + lines[end:])) == wanted:
                    return rest.lstrip("\r\n")
    return None


def _rewrite(run: Run, text: str) -> None:
    """Write the file, as one more finished step of the run."""
    attempts = run.workspace.attempts
    with attempts.open(None) as attempt:
        (run.workspace.root / PATH).write_bytes(text.encode())
        attempts.collect(attempt)
        name, patch = "shortened", attempt.patch
        ended = NodeEnded(key=name, id=name, completed=True, attempts=1, patch=patch)
        attempts.keep(attempt, lambda: run.journal.append(ended))
