"""The tiers of the suite, and the clean environment in which each test starts."""

import gc
import os
import sys
import tempfile

import pytest
import trustme
from hypothesis import settings

from prefect_gitea.deployments.local.prefect import NO_TELEMETRY
from tests.support.model import ScriptedModel

pytest_plugins = ["tests.support.servers", "tests.support.gitea", "tests.support.reviews"]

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

# Otherwise each process compiles the product and the tests again.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
gc.set_threshold(50_000)  # as the command does
# Each of Prefect's clients would load all public CAs, though it speaks plain HTTP.
os.environ["PREFECT_API_SSL_CERT_FILE"] = one_ca = f"{prefect_home.name}/ca.pem"
trustme.CA().cert_pem.write_to_path(one_ca)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

SERVERS = {"prefect_server", "gitea_server", "postgres"}
MARKERS = (
    "server: uses a server. It is set by itself, from the test's fixtures",
    "commands: opens a workspace or runs programs, so `make test-fast` leaves it out",
    "slow: kills, waits, works at scale or varies a whole run, so `make test` leaves it out",
)
LONGEST = ("test_conversation.py", "test_serve.py", "test_resume.py")


def pytest_configure(config):
    for marker in MARKERS:
        config.addinivalue_line("markers", marker)


def pytest_itemcollected(item):
    """Mark each test that uses a server's fixture, itself or through another fixture."""
    if SERVERS & set(item.fixturenames):
        item.add_marker("server")


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Put the files that take longest first, so that no process is left with one at the end."""

    def files_with(marker):
        return {item.path for item in items if item.get_closest_marker(marker)}

    def rank(path):
        longest = [path.name != name for name in LONGEST]
        return (longest, path not in served, path not in commands)

    served, commands = map(files_with, ("server", "commands"))
    items.sort(key=lambda item: rank(item.path))


@pytest.fixture(autouse=True)
def home(tmp_path_factory, monkeypatch):
    """The agent's home, and no config file or git identity of the person who runs the tests."""
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("GITEA_AGENT_HOME", str(folder))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(folder / "config"))
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(folder / "gitconfig"))
    return folder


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
