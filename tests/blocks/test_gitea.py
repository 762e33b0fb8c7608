import subprocess
import sys

import pytest
from prefect import flow

from prefect_gitea import GiteaCredentials, GiteaRepository
from prefect_gitea.errors import GitError, UsageError
from prefect_gitea.settings import Settings
from tests.support.gitea import unique

FLOW = "from prefect import flow\n\n\n@flow\ndef nightly():\n    return 'ran'\n"


@pytest.fixture
def credentials(gitea_server):
    return GiteaCredentials(url=gitea_server.url, token=gitea_server.token)


@pytest.fixture(scope="module")
def code(make_repo):
    return make_repo({"flows/nightly.py": FLOW, "README.md": "Flows\n"})


def resolved(name="default", **settings):
    block = GiteaCredentials.resolve(Settings(**settings), name)
    return block.url, block.token.get_secret_value(), block.ca_file


def test_sufficient_settings_need_no_prefect_server():
    from prefect import settings

    nowhere = {settings.PREFECT_API_URL: None, settings.PREFECT_SERVER_EPHEMERAL_ENABLED: False}
    with settings.temporary_settings(nowhere):
        given = resolved(gitea_url="https://git.test/", gitea_access_token="t")
    assert given == ("https://git.test", "t", None)


def test_settings_beat_the_default_block_whose_token_goes_to_no_other_address(prefect):
    GiteaCredentials(url="https://git.test", token="saved", ca_file="ca.pem").save("default")
    try:
        assert resolved() == ("https://git.test", "saved", "ca.pem")
        assert resolved(gitea_url="https://GIT.test:443/")[1] == "saved"
        assert resolved(gitea_access_token="given") == ("https://git.test", "given", "ca.pem")
        for other in ("https://other.test", "http://git.test", "https://git.test/sub"):
            with pytest.raises(UsageError, match=r"saved token is for https://git\.test"):
                resolved(gitea_url=other)
    finally:
        GiteaCredentials.delete("default")
    with pytest.raises(UsageError, match="Set GITEA_URL and GITEA_ACCESS_TOKEN"):
        resolved()


def test_a_named_block_beats_the_settings(prefect, credentials):
    credentials.save(name := unique("gitea"))
    settings = Settings(gitea_url="https://git.test", gitea_access_token="t")
    block = GiteaCredentials.resolve(settings, name)
    assert block.get_client().user.get()["login"] == "root"
    assert block.secrets()[0] not in repr(block) + repr(block.get_client())
    with pytest.raises(UsageError, match="no Gitea Credentials block named missing"):
        resolved("missing")


def test_a_saved_repository_is_a_source_of_flow_code(prefect, credentials, code):
    GiteaRepository(repository=code, credentials=credentials).save(name := unique("code"))
    loaded = flow.from_source(GiteaRepository.load(name), entrypoint="flows/nightly.py:nightly")
    assert loaded.fn() == "ran"


def test_a_download_follows_the_reference_can_be_repeated_and_holds_no_token(
    gitea, gitea_env, code, tmp_path
):
    first = gitea.repo(code).branches.get(branch="main")["commit"]["id"]
    gitea.repo(code).files.create(filepath="flows/new.py", content="", new_branch="next")
    GiteaRepository(repository=gitea.clone_url(code), reference=first).download(None, tmp_path)
    assert not (tmp_path / "flows/new.py").exists()
    GiteaRepository(repository=code, reference="next").download(None, tmp_path)
    assert (tmp_path / "flows/new.py").exists()
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert not [path for path in files if gitea_env.token.encode() in path.read_bytes()]


def test_one_folder_can_be_downloaded_and_mistakes_are_named(credentials, code, tmp_path):
    block = GiteaRepository(repository=code, credentials=credentials)
    block.download("flows", tmp_path)
    assert [path.name for path in tmp_path.rglob("*")] == ["flows", "nightly.py"]
    with pytest.raises(UsageError, match=r"has no folder \.\."):
        block.download("..", tmp_path)
    with pytest.raises(GitError, match="none"):
        block.model_copy(update={"reference": "none"}).download(None, tmp_path)


def test_importing_the_blocks_loads_nothing_heavy():
    script = "import sys, prefect_gitea.blocks; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"openai", "git", "prefect_gitea.flows", "prefect_gitea.gitea.client"} & set(loaded)
