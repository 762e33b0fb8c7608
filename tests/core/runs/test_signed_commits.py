import sqlite3
import subprocess
from contextlib import closing

import pytest

from prefect_gitea.cli.signatures import check_signatures
from prefect_gitea.errors import GitError, UsageError
from prefect_gitea.runs.job import Job
from tests.support.gitea import unique
from tests.support.model import call
from tests.support.steps import solved


@pytest.fixture
def key(tmp_path, gitea, gitea_env, bot):
    """A private key of the bot's, which Gitea takes as verified."""
    (folder := tmp_path / "shared").mkdir()
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-N", "", "-f", folder / "key"], check=True)
    public = (folder / "key.pub").read_text()
    made = gitea.call("admin_create_public_key", username=bot.name, key=public, title=unique("k"))
    with closing(sqlite3.connect(gitea_env.database, timeout=20)) as database, database:
        # Only Gitea's web page verifies a key.
        database.execute("UPDATE public_key SET verified = 1 WHERE id = ?", [made["id"]])
    return folder / "key"


@pytest.mark.slow
def test_a_rule_for_signed_commits_is_named_with_its_remedy_and_then_met(
    gitea, make_repo, bot, key, model, home, monkeypatch
):
    repo = gitea.repo(name := make_repo())
    bot.join(name)
    monkeypatch.setenv("GITEA_ACCESS_TOKEN", bot.token)
    assert check_signatures(repo, None) == ("no branch rule requires signed commits", None)
    rule = {"rule_name": "**", "enable_push": True, "require_signed_commits": True}
    repo.call("repo_create_branch_protection", **rule)
    with pytest.raises(UsageError, match=r"rule \*\* requires signed commits.*commit.gpgSign"):
        check_signatures(repo, None)
    assert "only an administrator" in check_signatures(bot.client.repo(name), None)[0]

    def write(path):
        return [call("write", path=path, content="1\n"), call("commit", title=f"Add {path}")]

    model.script([*write("a"), *write("b")], {"title": "Add both"})
    with pytest.raises(GitError, match=r"unverified commit.*commit.gpgSign"):
        solved(job := Job("Add", repo=name), stored := [])

    config = "[gpg]\nformat = ssh\n[commit]\ngpgSign = true\n[user]\nsigningKey = {}\n"
    (home / "gitconfig").write_text(config.format(key.with_name("missing")))
    with pytest.raises(UsageError, match="set to sign commits, and cannot"):
        check_signatures(repo, None)
    (home / "gitconfig").write_text(config.format(f"{key}.pub"))
    assert check_signatures(repo, None)[0].startswith("git signs commits")
    assert solved(job, stored).outcome == "delivered"

    # The key's folder is open to commands, and the key is not.
    look = call("bash", command=f"cd {key.parent}; echo $(wc -c < key) $(cut -c-11 key.pub)")
    model.script([look, *write("c")], {"title": "Add one more"})
    solved(Job("More", repo=name, pull_request=1), mounts=(str(key.parent),))
    assert "0 ssh-ed25519\n" in model.requests[-1].text.splitlines(keepends=True)
    commits = repo.call("repo_get_pull_request_commits", index=1)
    assert [each["commit"]["verification"]["verified"] for each in commits] == [True] * 3
