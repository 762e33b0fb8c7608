"""An edit node on real files, without a flow or a model."""

from itertools import count
from types import SimpleNamespace

from prefect_gitea.llm.messages import Reply
from prefect_gitea.runs.nodes.edit import Editor
from prefect_gitea.runs.plan.brief import Brief
from prefect_gitea.runs.plan.graph import EditNode
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from prefect_gitea.workspace.codemap.code_map import CodeMap
from prefect_gitea.workspace.config import RepositoryConfig
from prefect_gitea.workspace.workspace import Workspace
from tests.support.runs import checkout

CAPABLE = SimpleNamespace(name="capable", context_tokens=1_000_000, profile="capable")
SMALL = SimpleNamespace(name="small", context_tokens=4096, profile="small")


class Editing:
    """The node may write `scope`, which is by default the first of the files."""

    def __init__(self, folder, files, goal="Mend it", model=CAPABLE, scope=(), **brief):
        folder = next(path for n in count() if not (path := folder / str(n)).exists())
        self.root = checkout(folder / "work", files)
        (folder / "state").mkdir()
        no_shell = SimpleNamespace(use=lambda recipe: None)
        workspace = Workspace(self.root, folder / "state", no_shell, RepositoryConfig())
        node = EditNode(id="e", instruction=goal, files=[*files][:1] if scope == () else scope)
        code_map, screen = CodeMap(workspace), Screen.of(Settings.load())
        self._arguments = node, Brief(goal, **brief), code_map, workspace, screen, model, set()

    def prompt(self, failures=(), repeats=0, more=False):
        request = Editor(*self._arguments).request(failures, repeats, more)
        return "\n".join(message.content for message in request.messages)

    def attempt(self, text, **reply):
        """The files that the reply changes, as they then are on disk."""
        editor = Editor(*self._arguments)
        editor.request([], 0)
        editor.write(edit := editor.read(Reply(text=text, **reply)))
        return {path: (self.root / path).read_text() for path in edit.after}
