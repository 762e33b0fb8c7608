"""Which command takes which option."""

import pytest

from prefect_gitea.cli.arguments import COMMANDS, check_flags, parse
from prefect_gitea.errors import UsageError
from prefect_gitea.settings import DECLARED, Route, Settings, routed


def checked(words):
    command, _, flags = parse(words.split())
    return check_flags(command, flags, pooled="pool" in flags)


@pytest.mark.parametrize("command", [name for name in COMMANDS if COMMANDS[name].common])
def test_help_opens_with_the_few_common_options(command, capsys):
    with pytest.raises(SystemExit):
        parse([command, "--help"])
    before, _, rest = capsys.readouterr().out.partition("\ncommon options:\n")
    common = COMMANDS[command].common.split()
    assert "password" not in before
    assert len(rest.partition("\n\n")[0].split("\n  -")) == len(common) <= 8
    assert check_flags(command, common) == []


def test_scopes_name_only_commands_that_exist():
    named = {name for each in DECLARED.values() for name in each.scope.commands.split()}
    assert named == set(COMMANDS)


def test_no_secret_is_stored_in_a_deployment():
    fields = Settings.model_fields
    assert not [n for n in routed(Route.DEPLOYMENT) if "SecretStr" in str(fields[n].annotation)]


@pytest.mark.parametrize(
    ("words", "warning"),
    [
        ("run x --org acme --approval -v", "--org does nothing for `run`"),
        ("review --pr 1 --repo a/b --git-push", "--git-push does nothing for `review`"),
        ("runs --repo a/b --model m", "--model does nothing for `runs`"),
        ("serve --verify true --max-runs 2 --issue 3", "--issue does nothing for `serve`"),
        (
            "serve --pool p --label l --redaction block",
            "--redaction does nothing for `serve --pool`: give it to `deploy`",
        ),
    ],
)
def test_a_flag_that_does_nothing_is_named(words, warning):
    assert checked(words) == [f"Warning: {warning}."]


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("--model m", "give it to `setup`"),
        ("--gitea-access-token t", "give it to `setup`"),
        ("--moderation-key k", "set it on each worker"),
        ("--review-opened", "give it to `serve`"),
        ("--git-push", "served runs do not use it"),
    ],
)
def test_deploy_refuses_what_it_cannot_pass_on(words, remedy):
    with pytest.raises(UsageError, match=f"cannot pass {words.split()[0]} on: {remedy}"):
        checked(f"deploy --pool p --redaction block {words}")
