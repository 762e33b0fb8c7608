"""`doctor`'s check of signed commits: what the branch rules ask for, and what git does."""

from wcmatch import glob

from prefect_gitea.errors import GiteaError, GitError, UsageError
from prefect_gitea.gitea.client import Gitea
from prefect_gitea.workspace.signing import REMEDY, try_signing


def check_signatures(repo: Gitea, base: str | None) -> tuple[str, str | None]:
    """Return a finding and a warning. Raise `UsageError` if a run's commits would be refused."""
    try:
        if try_signing():
            return "git signs commits. Gitea accepts a key that the committer has verified", None
    except GitError as error:
        raise UsageError(f"git is set to sign commits, and cannot. {error}") from None
    base = base or repo.call("repo_get")["default_branch"]
    try:
        rules = repo.call("repo_list_branch_protection")
    except GiteaError as error:
        if error.status != 403:
            raise
        return _without_rules(repo, base)
    for branch in (base, "agent/issue-1"):
        # Gitea lists them by priority, and applies the first that matches.
        rule = next((rule for rule in rules if _covers(rule["rule_name"], branch)), None)
        if rule and rule["require_signed_commits"]:
            raise UsageError(
                f"the branch rule {rule['rule_name']} requires signed commits, and git signs "
                f"none. {REMEDY}"
            )
    return "no branch rule requires signed commits", None


def _covers(pattern: str, branch: str) -> bool:
    return glob.globmatch(branch, pattern, flags=glob.GLOBSTAR | glob.BRACE)


def _without_rules(repo: Gitea, base: str) -> tuple[str, str | None]:
    """Go by the branch itself, since Gitea shows the rules only to administrators."""
    branch, found = repo.call("repo_get_branch", branch=base), "git signs no commits"
    if not branch["protected"]:
        return f"{found}, and no rule protects {base}", None
    found += f", and only an administrator can see whether the rule for {base} requires that"
    signed = (branch["commit"]["verification"] or {}).get("verified")
    return found, f"It may, as the last commit there is signed. {REMEDY}" if signed else None
