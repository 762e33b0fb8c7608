import subprocess
import sys

import pytest

from tests.support.model import call
from tests.support.runs import checkout

pytestmark = pytest.mark.slow

PROGRAM = '''
import httpx
from prefect import get_client
from prefect_gitea import LLM, Extensions, Tier, Tool, solve

def knock() -> str:
    """Ask this program's own Prefect server, with no password."""
    status = httpx.post(f"{get_client().api_url}flow_runs/count").status_code
    print("status", status)
    return "Done"

LLM(executor="ollama", model="saved").save("other")
with Extensions(tools=[Tool.of(knock, tier=Tier.SAFE)]).active():
    print(solve.with_options(name="mine")("Knock", directory="project").text)
'''


@pytest.mark.server
def test_a_flow_called_from_python_gets_a_server_with_a_password(model, tmp_path, monkeypatch):
    checkout(tmp_path / "project", {"README.md": "Hello\n"})
    monkeypatch.setenv("PREFECT_HOME", str(tmp_path / "prefect"))
    monkeypatch.setenv("PREFECT_SERVER_EPHEMERAL_STARTUP_TIMEOUT_SECONDS", "180")
    model.script(call("knock"), {"answer": "Knocked."})
    ran = subprocess.run(
        [sys.executable, "-c", PROGRAM], cwd=tmp_path, capture_output=True, text=True
    )
    assert ran.stdout.splitlines() == ["status 401", "Knocked."], ran.stderr
