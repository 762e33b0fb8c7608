"""One real Prefect server and one real Gitea for the whole suite, started when first needed."""

import gc
import os
import tempfile

import pytest
import trustme
from hypothesis import settings

from prefect_gitea.deployments.local.prefect import NO_TELEMETRY, LocalPrefect, local_prefect
from tests.support.model import ScriptedModel

pytest_plugins = ["tests.support.gitea", "tests.support.reviews"]

OURS = (
    "GITEA_",
    "OPENAI_",
    "LLM_",
    "GEMINI_",
    "ANTHROPIC_",
    "OPENROUTER_",
    "DEEPSEEK_",
    "AZURE_",
    "PREFECT_",
)
for name in [name for name in os.environ if name.startswith(OURS)]:
    del os.environ[name]
prefect_home = tempfile.TemporaryDirectory(prefix="prefect-home-")
os.environ.update(NO_TELEMETRY, PREFECT_HOME=prefect_home.name, GITEA_AGENT_PATIENCE="0")

# Otherwise each command that a test starts compiles the product again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
gc.set_threshold(50_000)  # as the command does
# Each of Prefect's clients would load all public CAs, though it speaks plain HTTP.
os.environ["PREFECT_API_SSL_CERT_FILE"] = one_ca = f"{prefect_home.name}/ca.pem"
trustme.CA().cert_pem.write_to_path(one_ca)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SERVERS = {"prefect_server", "gitea_server", "postgres"}
IN_BATCHES = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
}
LONGEST = ("test_serve.py", "test_resume.py", "test_conversation.py")


def pytest_configure(config):
    config.addinivalue_line("markers", "server: needs a server, so `make test-fast` leaves it out")


def pytest_itemcollected(item):
    """Marks each test that uses a server's fixture, itself or through another fixture."""
    if SERVERS & set(item.fixturenames):
        item.add_marker("server")


def pytest_collection_modifyitems(items):
    """The files that take longest go first, so that no process is left with one at the end."""
    served = {item.path for item in items if item.get_closest_marker("server")}
    first = {name: place for place, name in enumerate(LONGEST)}
    items.sort(key=lambda item: (first.get(item.path.name, len(first)), item.path not in served))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """The agent's home, and no config file or git identity of the person who runs the tests."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GITEA_AGENT_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    return folder


@pytest.fixture(scope="session")
def prefect_server(tmp_path_factory):
    """TEST_PREFECT="URL USER:PASSWORD" names a throwaway server to use, and saves its start."""
    if given := os.getenv("TEST_PREFECT"):
        yield LocalPrefect(*given.split())
    else:
        with local_prefect(tmp_path_factory.mktemp("prefect"), env=IN_BATCHES) as server:
            yield server


@pytest.fixture
def prefect(prefect_server, monkeypatch):
    """Points this process and its children at the server."""
    from prefect.settings import PREFECT_API_AUTH_STRING, PREFECT_API_URL, temporary_settings

    for name, value in prefect_server.environment.items():
        monkeypatch.setenv(name, value)
    url, login = f"{prefect_server.url}/api", prefect_server.login
    with temporary_settings({PREFECT_API_URL: url, PREFECT_API_AUTH_STRING: login}):
        yield prefect_server


@pytest.fixture
def model(monkeypatch):
    """A scripted model that this process and its children are configured to use."""
    with ScriptedModel() as scripted:
        for name, value in scripted.environment.items():
            monkeypatch.setenv(name, value)
        yield scripted
