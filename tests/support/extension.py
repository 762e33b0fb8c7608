"""A user's package with a tool and an observer, as an installer would leave it."""

PACKAGE = '''
from prefect_gitea import Extensions

seen = []

class Audit:
    def on_result(self, name, arguments, result): seen.append((name, result))
    def on_error(self, name, arguments, error): seen.append((name, "failed"))

def order(part: str) -> str:
    """Order a part."""
    return f"ordered {part}"

def extensions():
    return Extensions(tools=[order], observers=[Audit()])
'''


def install_extension(folder, value="acme_agent:extensions"):
    """Returns the folder, which belongs on Python's path."""
    (info := folder / "acme_agent-1.dist-info").mkdir(parents=True)
    (info / "METADATA").write_text("Name: acme-agent\nVersion: 1\n")
    (info / "entry_points.txt").write_text(f"[prefect_gitea.extensions]\nacme = {value}\n")
    (folder / "acme_agent.py").write_text(PACKAGE)
    return folder
