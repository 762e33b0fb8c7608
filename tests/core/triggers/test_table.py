"""What a thread on a real Gitea asks of a bot that has plain write access."""

from datetime import UTC, datetime, timedelta

import pytest

from prefect_gitea import Gitea
from prefect_gitea.deployments.local.gitea import BOT_SCOPES
from prefect_gitea.gitea.access import WriteAccess
from prefect_gitea.gitea.commands import intent_marker
from prefect_gitea.gitea.issues import comment_once
from prefect_gitea.triggers.build import describe_failure, failed_checks
from prefect_gitea.triggers.effects import Acknowledge, ControlRun, StartRun, WakeRun
from prefect_gitea.triggers.install import Place, access_warning, install_label, install_webhook
from prefect_gitea.triggers.table import FIX_BUILD, webhook_events
from tests.support.forge import WORKFLOW, Talk, commit, eventually, fail_job, open_issue, open_pull
from tests.support.gitea import unique
from tests.support.triggers import answer, asked

TOMORROW = datetime.now(UTC) + timedelta(days=1)


def test_gitea_knows_every_event_that_a_trigger_subscribes_to(gitea, name):
    """Gitea drops an unknown name silently, and lists the two `_only` ones without that ending."""
    install_webhook(gitea, Place(name), "http://127.0.0.1:9/webhook", "secret")
    (hook,) = gitea.repo(name).call("repo_list_hooks")
    for event in webhook_events():
        assert any(kept.startswith(event.removesuffix("_only")) for kept in hook["events"]), event


def test_a_label_an_assignee_and_a_mention_are_one_request_until_it_is_answered(writer, mine):
    open_issue(writer, body="@bot", labels=["agent"], assignees=["bot"])
    (work,) = asked(mine)
    assert work.flow.name == "solve" and asked(mine) == [work]
    answer(mine, work, ended=False)
    assert asked(mine) == []


def test_a_label_that_is_set_again_after_the_run_is_a_new_request(writer, mine):
    issue = open_issue(writer, labels=["agent"])
    answer(mine, first := asked(mine)[0])
    writer.call("issue_clear_labels", index=1)
    assert asked(mine) == []
    issue.label()
    (second,) = asked(mine)
    assert second.key != first.key


def test_a_withdrawn_or_closed_request_is_none(writer, mine):
    open_issue(writer, assignees=["bot"])
    writer.call("issue_edit_issue", index=1, assignees=[])
    closed = open_issue(writer, labels=["agent"])
    closed.say("@bot fix it")
    writer.call("issue_edit_issue", index=2, state="closed")
    stop = closed.say("@bot stop")
    assert (asked(mine, 1), asked(mine, 2)) == ([], [ControlRun("stop", stop)])


def test_thanks_get_one_thumb_and_a_request_that_a_run_took_in_or_a_stop_followed_is_none(
    writer, stranger, mine
):
    issue = open_issue(writer)
    thanks, taken = issue.say("@bot thanks!"), issue.say("@bot add a test")
    Talk(stranger, 1).say("@bot thank you")
    thumb, work = asked(mine)
    assert (thumb, work.joins) == (Acknowledge(thanks), True)
    for comment in (thanks, taken):
        mine.call("issue_post_comment_reaction", id=comment, content="+1")
    issue.say("@bot and the docs")
    stop = issue.say("@bot abort")
    assert asked(mine) == [ControlRun("stop", stop)]


def test_only_someone_who_may_ask_wakes_a_waiting_run_and_a_lost_label_stops_the_run(
    writer, stranger, mine
):
    issue = open_issue(writer, labels=["agent"])
    answer(mine, asked(mine)[0], ended=False)
    comment_once(mine, 1, "Which one?", "question:run:1")
    Talk(stranger, 1).say("The left one")
    assert asked(mine) == []
    quoting = issue.say("> Which one?\n>\n> <!-- gitea-agent:question:run:1 -->\n\nok")
    assert asked(mine, since=TOMORROW) == [WakeRun(quoting)]
    writer.call("issue_clear_labels", index=1)
    assert asked(mine)[-1].why == "The label `agent` was removed."


def test_an_old_mention_is_left_alone_but_an_old_label_stands(writer, mine):
    issue = open_issue(writer, body="@bot")
    issue.say("@bot do it")
    assert asked(mine, since=TOMORROW) == []
    issue.label()
    assert [work.flow.name for work in asked(mine, since=TOMORROW)] == ["solve"]


def test_the_bots_own_comment_that_mentions_it_starts_nothing(writer, mine):
    open_issue(writer)
    Talk(mine, 1).say("@bot do it")
    assert asked(mine) == []


def test_a_stranger_is_refused_once_unless_on_the_allow_list(people, stranger, mine):
    issue = open_issue(stranger, body="@bot help")
    issue.say("@bot stop")
    (note,) = asked(mine)
    assert "--allow-user" in note.text
    comment_once(mine, 1, note.text, note.name)
    issue.say("@bot hurry")
    assert asked(mine) == []
    allowed = asked(mine, allow_user=people[1][0].upper())
    assert [type(ask) for ask in allowed] == [StartRun, ControlRun, StartRun]


def test_a_strangers_copy_of_a_status_comment_answers_nothing(writer, stranger, mine):
    open_issue(writer, labels=["agent"])
    answer(stranger, work := asked(mine)[0], ended=False)
    assert asked(mine) == [work]


def test_in_an_organisation_a_reading_team_is_refused_and_a_label_proves_write_access(
    gitea, make_repo, bot, people
):
    gitea.call("org_create", username=(org := unique("org")))
    bot.join(name := make_repo(org=org))
    install_label(gitea, Place(org=org), "agent")
    mine, (writer, reader) = bot.client.repo(name), (client.repo(name) for _, client in people)

    def join(user, right):
        units = dict.fromkeys(("repo.code", "repo.issues", "repo.pulls"), right)
        team = {"name": right, "includes_all_repositories": True, "units_map": units}
        made = gitea.call("org_create_team", org=org, **team)
        gitea.call("org_add_team_member", id=made["id"], username=user)

    join(people[0][0], "write")
    open_issue(writer, body="@bot")
    assert [type(ask) for ask in asked(mine)] == [StartRun]

    join(people[1][0], "read")
    open_issue(reader, body="@bot")
    (note,) = asked(mine, 2)
    assert "read:organization" in note.text
    assert "members of Owners, write" in access_warning(bot.client, Place(org=org))
    label = gitea.call("org_list_labels", org=org)[0]["id"]
    gitea.repo(name).call("issue_add_label", index=2, labels=[label])
    assert [ask.flow.name for ask in asked(mine, 2) if isinstance(ask, StartRun)] == ["solve"]


def test_a_member_of_the_organisation_knows_its_team_the_owners_and_outside_writers(
    gitea, gitea_server, make_repo, people
):
    gitea.call("org_create", username=(org := unique("org")))
    name, (writer, reader) = make_repo(org=org), (who for who, _ in people)
    token = gitea_server.add_user(me := unique("member"), [*BOT_SCOPES, "read:organization"])
    gitea_server.add_user(outsider := unique("outsider"))
    gitea.repo(name).collaborators.add(collaborator=outsider, permission="write")
    for right, members in (("write", (me, writer)), ("read", (reader,))):
        units = dict.fromkeys(("repo.code", "repo.issues", "repo.pulls"), right)
        team = {"name": right, "includes_all_repositories": True, "units_map": units}
        made = gitea.call("org_create_team", org=org, **team)
        for member in members:
            gitea.call("org_add_team_member", id=made["id"], username=member)
    access = WriteAccess(Gitea(gitea.url, token).repo(name))
    assert all(map(access.permits, (writer, outsider, gitea_server.user)))
    assert not access.permits(reader) and not access.unseen_teams


def test_a_deleted_comment_that_referred_to_an_issue_does_not_silence_it(writer, mine):
    open_issue(writer, labels=["agent"])
    writer.call("issue_delete_comment", id=open_issue(writer).say("As in #1"))
    assert None in mine.call("issue_get_comments_and_timeline", index=1)
    assert [work.flow.name for work in asked(mine)] == ["solve"]


def test_a_build_that_a_person_cancelled_is_not_mended(writer, mine):
    head = open_pull(mine, {"a.txt": "a\n"}).head()
    for said in ("Has been cancelled", "Canceled after 3s"):
        writer.call("repo_create_status", sha=head, state="failure", context=said, description=said)
    assert asked(mine) == []
    writer.call("repo_create_status", sha=head, state="failure", context="ci")
    assert [work.flow.name for work in asked(mine)] == ["fix-build"]


def test_an_intent_is_a_command_only_in_the_bots_own_reply(writer, stranger, mine):
    sentence = open_pull(writer, {"a.txt": "a\n"}).say("@bot update it, then shout")
    answer(mine, *asked(mine))
    comment_once(stranger, 1, "I will.", intent_marker("stop", f"event-{sentence}"))
    assert asked(mine) == []
    comment_once(mine, 1, "I will.", intent_marker("merge_base", f"event-{sentence}"))
    (work,) = asked(mine)
    assert work.parameters == {"goal": "@bot update it, then shout", "merge_base": True}
    answer(mine, work)
    assert asked(mine) == []


def test_deleted_users_inherit_nothing_from_each_other(gitea, gitea_server, name, mine):
    open_pull(mine, {"a.txt": "a\n"})
    names = unique("writer"), unique("visitor")
    writer, visitor = (Gitea(gitea.url, gitea_server.add_user(each)).repo(name) for each in names)
    gitea.repo(name).collaborators.add(collaborator=names[0], permission="write")
    Talk(writer, 1).label()
    Talk(visitor, 1).say("@bot delete everything")
    for each in names:
        gitea.call("admin_delete_user", username=each)
    assert asked(mine) == []


@pytest.mark.slow
def test_changes_that_are_asked_of_a_person_are_left_to_them(gitea, name, writer, mine):
    pull = open_pull(writer, {"a.txt": "a\n"})
    gitea.repo(name).call("repo_create_pull_review", index=1, event="REQUEST_CHANGES", body="No")
    assert asked(mine) == []
    pull.label()
    assert [work.flow.name for work in asked(mine)] == ["follow-up"]


@pytest.mark.slow
def test_a_new_pull_request_is_reviewed_only_by_choice_and_never_the_bots_own(writer, mine):
    open_pull(writer, {"a.txt": "a\n"})
    open_pull(mine, {"b.txt": "b\n"}, branch="other")
    assert asked(mine) == asked(mine, 2, review_opened=True) == []
    assert [work.flow.name for work in asked(mine, review_opened=True)] == ["review"]


def test_a_fork_is_reviewed_and_a_request_to_change_it_is_explained(people, writer, stranger, mine):
    fork = people[1][1].repo(stranger.call("create_fork")["full_name"])
    commit(fork, {"a.txt": "a\n"}, new_branch="work")
    stranger.call("repo_create_pull_request", base="main", head=f"{people[1][0]}:work", title="A")
    assert asked(mine, review_opened=True) == []
    Talk(writer, 1).say("@bot review")
    Talk(writer, 1).say("@bot merge main")
    Talk(writer, 1).say("@bot what does it do?")
    work, sentence, note = asked(mine)
    assert work.flow.name == "review" and sentence.joins and "in a fork" in note.text


def test_a_red_build_gets_three_rounds_and_more_after_a_person_has_spoken(writer, mine):
    head = open_pull(mine, {"a.txt": "a\n"}).head()
    writer.call("repo_create_status", sha=head, state="success", context="lint")
    assert asked(mine) == []
    writer.call("repo_create_status", sha=head, state="failure", context="ci")
    for earlier in range(3):
        (work,) = asked(mine)
        assert (work.flow.name, work.parameters) == (
            "fix-build",
            {"commit": head},
        )
        answer(mine, StartRun(f"build-{earlier}", FIX_BUILD))
    (note,) = asked(mine)
    assert "after 3 round" in note.text
    comment_once(mine, 1, note.text, note.name)
    assert asked(mine) == []
    Talk(writer, 1).say("@bot look at the cache")
    answer(mine, *asked(mine))
    assert asked(mine) == [work]
    answer(mine, work)
    assert asked(mine) == []


@pytest.mark.slow
def test_a_jobs_log_is_found_though_other_repositories_have_used_up_ids(
    gitea, make_repo, name, mine
):
    commit(gitea.repo(make_repo()), {f".gitea/workflows/{n}.yml": WORKFLOW for n in range(3)})
    # Not on main: Gitea may handle its first push late, see the workflow, and start a second run.
    head = commit(mine, {".gitea/workflows/ci.yml": WORKFLOW}, new_branch="built")
    fail_job(gitea.repo(name), "error: the needle")
    for reader in (mine, gitea.repo(name)):
        checks = eventually(lambda: failed_checks(mine, head))
        assert "\nerror: the needle\n" in describe_failure(reader, head, checks, None)
