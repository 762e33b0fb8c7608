import pytest

from prefect_gitea import LLM, GiteaCredentials, GiteaError, ModelObserver
from prefect_gitea.settings import Settings
from tests.support.model import call


@pytest.fixture
def watched(gitea_env, make_repo, model):
    repo, answers, settings = make_repo(), [], Settings.load()
    credentials = GiteaCredentials.resolve(settings)
    observer = ModelObserver(
        credentials,
        LLM.resolve(settings),
        "Tidy up.",
        repo=repo,
        max_actions=2,
        on_answer=answers.append,
    )
    with credentials.get_client(observers=[observer]) as client:
        yield client.repo(repo), answers


def test_a_model_that_never_stops_runs_no_more_actions_than_its_limit(watched, model, gitea):
    client, answers = watched
    model.respond = lambda _: call("issue_create_comment", index=1, body="Again")
    assert client.issues.create(title="First")["number"] == 1
    assert len(gitea.call("issue_get_comments", **client.active, index=1)) == 2
    assert "Tidy up." in model.requests[0].text and "First" in model.requests[0].text
    assert answers == ["The model stopped at its limit."]


def test_an_error_is_raised_as_ever_whether_the_model_answers_or_fails(watched, model):
    client, answers = watched
    model.script(call("repo_delete_branch", branch="main"), "Nothing to do.")
    for number in (7, 8):
        with pytest.raises(GiteaError, match="404"):
            client.issues.get(index=number)
    assert "It failed" in model.requests[0].text and "is denied" in model.requests[1].text
    assert answers == ["Nothing to do."]
