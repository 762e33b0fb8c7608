import pytest

from prefect_gitea import Gitea
from prefect_gitea.triggers.install import Place, install_label
from tests.support.gitea import unique


@pytest.fixture(scope="module")
def people(gitea_server):
    """A writer's and a stranger's names and clients."""
    names = unique("writer"), unique("stranger")
    return [(name, Gitea(gitea_server.url, gitea_server.add_user(name))) for name in names]


@pytest.fixture
def name(gitea, make_repo, bot, people):
    name = make_repo(private=False)
    bot.join(name)
    gitea.repo(name).collaborators.add(collaborator=people[0][0], permission="write")
    install_label(gitea, Place(name), "agent")
    return name


@pytest.fixture
def writer(people, name):
    return people[0][1].repo(name)


@pytest.fixture
def stranger(people, name):
    return people[1][1].repo(name)


@pytest.fixture
def mine(bot, name):
    return bot.client.repo(name)
