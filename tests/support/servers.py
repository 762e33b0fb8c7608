"""One real Gitea and one real Prefect server for the whole suite, started when first needed.

Under xdist the controlling process runs them, and the workers ask it for their addresses. So tests
run side by side on one server, and give what they make a `unique` name. A test that changes what
all others see, such as a block named `default`, is marked `exclusive`.
"""

import fcntl
import os
import pickle
import threading
from contextlib import ExitStack, contextmanager

import pytest

from prefect_gitea.deployments.local.gitea import local_gitea
from prefect_gitea.deployments.local.prefect import LocalPrefect, local_prefect

IN_BATCHES = {
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_BATCH_SIZE": "100",
    "PREFECT_SERVER_SERVICES_TASK_RUN_RECORDER_FLUSH_INTERVAL": "1",
    "PREFECT_SERVER_SERVICES_EVENT_PERSISTER_BATCH_SIZE": "200",
}


@contextmanager
def start_gitea(folder):
    """Yield the server, and the token of its user `bot`."""
    with local_gitea(folder) as server:
        yield server, server.add_user("bot")


@contextmanager
def start_prefect(folder):
    """TEST_PREFECT="URL USER:PASSWORD" names a throwaway server to use, and saves its start."""
    if given := os.getenv("TEST_PREFECT"):
        yield LocalPrefect(*given.split())
    else:
        with local_prefect(folder, env=IN_BATCHES) as server:
            yield server


class Servers:
    """Starts each server once, and ends them when pytest ends."""

    def __init__(self, config):
        self._config, self._running = config, {}
        self._locks = {start: threading.Lock() for start in (start_gitea, start_prefect)}
        self._stack = ExitStack()
        config.add_cleanup(self._stack.close)

    def get(self, start):
        with self._locks[start]:
            if start not in self._running:
                folder = self._config._tmp_path_factory.mktemp(start.__name__)
                self._running[start] = self._stack.enter_context(start(folder))
            return self._running[start]

    def answer(self, channel, request):
        try:
            reply = self.get(pickle.loads(request))
        except Exception as error:  # The worker would otherwise wait until its timeout.
            reply = RuntimeError(f"The server did not start: {error}")
        channel.send(pickle.dumps(reply))


SERVERS = pytest.StashKey[Servers]()


def pytest_configure(config):
    config.stash[SERVERS] = Servers(config)


@pytest.hookimpl(optionalhook=True)
def pytest_configure_node(node):
    """Give a worker its channel to the controlling process."""
    channel = node.workerinput["servers"] = node.gateway.newchannel()
    channel.setcallback(lambda request: node.config.stash[SERVERS].answer(channel, request))


def shared(config, start):
    """What `start` yields, in whichever process runs the servers."""
    if not hasattr(config, "workerinput"):
        return config.stash[SERVERS].get(start)
    channel = config.workerinput["servers"]
    channel.send(pickle.dumps(start))
    if isinstance(reply := pickle.loads(channel.receive()), Exception):
        raise reply
    return reply


@pytest.fixture(scope="session")
def gitea_server(pytestconfig):
    return shared(pytestconfig, start_gitea)[0]


@pytest.fixture(scope="session")
def bot_token(pytestconfig):
    return shared(pytestconfig, start_gitea)[1]


@pytest.fixture(scope="session")
def prefect_server(pytestconfig):
    return shared(pytestconfig, start_prefect)


@pytest.hookimpl(wrapper=True, tryfirst=True)
def pytest_runtest_protocol(item):
    """Run no other test on the servers beside an `exclusive` one. Waiting counts to no timeout."""
    if not (hasattr(item.config, "workerinput") and item.get_closest_marker("server")):
        return (yield)
    folder = item.config._tmp_path_factory.getbasetemp().parent
    mode = fcntl.LOCK_EX if item.get_closest_marker("exclusive") else fcntl.LOCK_SH
    with ExitStack() as held:
        # Without the queue, shared locks that overlap would keep an exclusive one out for ever.
        with _locked(folder / "queue.lock", fcntl.LOCK_EX):
            held.enter_context(_locked(folder / "servers.lock", mode))
        return (yield)


@contextmanager
def _locked(path, mode):
    with path.open("w") as file:
        fcntl.flock(file, mode)
        try:
            yield
        finally:  # Closing would not be enough, if a test has forked.
            fcntl.flock(file, fcntl.LOCK_UN)
