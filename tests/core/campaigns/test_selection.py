from datetime import UTC, datetime

import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.campaigns.coordinator import Coordinator
from prefect_gitea.campaigns.dashboard import Dashboard, page, repo_results
from prefect_gitea.campaigns.ledger import Ledger
from prefect_gitea.campaigns.request import Campaign, matches, read_patterns
from prefect_gitea.campaigns.scheduler import read_order
from prefect_gitea.campaigns.selection import select_repositories
from prefect_gitea.errors import UsageError
from tests.support.context import services_for
from tests.support.gitea import unique


def test_patterns_ignore_case_and_take_choices_and_exceptions():
    patterns = read_patterns(["Acme/svc-*, acme/{lib,web}", "!*/svc-old"])
    names = ["acme/SVC-a", "acme/lib", "acme/svc-old", "acme/libs", "other/svc-a"]
    assert [name for name in names if matches(name, patterns)] == names[:2]


@pytest.mark.parametrize("text", ["acme", "a/b/c", "a/[x", "a/{x", "a/b c/d", "a/..", "/x", "é/*"])
def test_a_bad_pattern_is_named(text):
    with pytest.raises(UsageError, match="Bad pattern"):
        read_patterns(text)


@given(st.text("ab/*?[]!{},-\\. \n", max_size=12))
def test_any_text_is_a_list_of_patterns_or_one_clear_line(text):
    try:
        patterns = read_patterns(text)
    except UsageError as error:
        assert "\n" not in str(error)
    else:
        assert matches("a/b", patterns) in (True, False)
        assert all(pattern.count("/") == 1 for pattern in patterns)


def test_the_campaign_stays_the_same_when_its_repositories_change():
    first = Campaign("Do it", "a/1")
    assert Campaign("Do it\n", "a/*", max_open=1).branch() == first.branch()
    assert first.key not in (Campaign("Do that", "a/1").key, Campaign("Do it", "a/1", base="x").key)


@pytest.fixture(scope="module")
def org(gitea, make_repo, bot):
    gitea.call("org_create", username=(name := unique("org")))
    repos = {kind: make_repo(org=name) for kind in ("private", "archived", "read-only")}
    repos |= {"public": make_repo(org=name, private=False), "empty": make_repo({}, org=name)}
    for kind, repo in repos.items():
        bot.join(repo, "read" if kind == "read-only" else "write")
    gitea.repo(repos["archived"]).call("repo_edit", archived=True)
    gitea.repo(repos["public"]).call("repo_add_topic", topic=name)
    return name, repos


def test_it_picks_by_pattern_organisation_or_topic_what_it_can_write_to(org, bot):
    name, repos = org

    def selection(**where):
        return {
            each.name
            for each in select_repositories(bot.client, Campaign("Do it", **where)).repositories
        }

    both = {repos["private"], repos["public"]}
    assert (
        selection(repos=f"{name}/*") == selection(repos=f"{name}*/*") == selection(org=name) == both
    )
    assert (
        selection(topic=name)
        == selection(org=name, repos=f"!{repos['private']}")
        == {repos["public"]}
    )
    with pytest.raises(UsageError, match=r"No repository matches .* \(passed over: 1 archived\)"):
        selection(repos=repos["archived"])
    with pytest.raises(UsageError, match=r"No repository matches nobody/\*\.$"):
        selection(repos="nobody/*")
    with pytest.raises(UsageError, match="More than 1 repositories match"):
        select_repositories(bot.client, Campaign("Do it", org=name), most=1)


def test_a_public_dashboard_is_one_issue_that_names_no_private_repository(org, gitea, gitea_env):
    name, repos = org
    secret, public = repos["private"], repos["public"]
    campaign = Campaign("Do it, @root", [secret, public], after={public: secret})
    order = read_order(campaign.after, select_repositories(gitea, campaign))
    ledger, now = Ledger([], lambda *_: None), datetime.now(UTC)
    coordinator = Coordinator(services_for(), campaign, order, ledger, now)
    [hidden] = (each for each in order if each.name == secret)
    ledger.update(hidden.id, status="failed", note="hush | hush", pull_request=41)

    for home in (public, public, secret):
        dashboard = Dashboard(gitea, campaign, home)
        dashboard.show(
            page(campaign.text, repo_results(coordinator, dashboard.may_name)), followed=True
        )

    [shown], [whole] = (gitea.repo(home).call("issue_list_issues") for home in (public, secret))
    assert "after a private repository" in shown["body"] and "`@root`" in shown["body"]
    assert not [word for word in (secret, "hush", "#41") if word in shown["body"]]
    assert all(word in whole["body"] for word in (f"after {secret}", "hush ¦ hush", "#41"))
    with pytest.raises(UsageError, match="there is no"):
        Dashboard(gitea, campaign, f"{name}/missing")
