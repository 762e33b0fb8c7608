"""Merged pull requests on a real Gitea, for trials."""

from prefect_gitea.errors import GiteaError
from tests.support.forge import eventually
from tests.support.gitea import unique
from tests.support.model import call

UNITTEST = "python3 -m unittest -v"


def one_test(name, expression, module="calc"):
    return (
        f"import unittest\n\nimport {module}\n\n\nclass Test(unittest.TestCase):\n"
        f"    def test_{name}(self):\n        self.assertTrue({expression})\n"
    )


ADD = "def add(a, b):\n    return a + b\n"
SUBTRACTS = {
    "calc.py": ADD.replace("+", "-"),
    "test_old.py": one_test("old", "calc.add(1, 0) == 1"),
}
TEST_ADD = one_test("secret_name", "calc.add(1, 2) == 3")
DONE = {"title": "Mend add", "summary": "It subtracted."}


def mended_add(repo):
    """Merge the one pull request that `SUBTRACTS` needs."""
    return merged(
        repo, opened(repo, "Add, and do not subtract", {"calc.py": ADD, "test_add.py": TEST_ADD})
    )


def mending(request):
    """The model `good` mends `add`, and any other changes nothing."""
    if request.body["model"] != "good":
        return {"answer": "It is right."}
    written = request.messages[-1]["role"] == "tool"
    return DONE if written else call("write", path="calc.py", content=ADD)


def opened(repo, title, *commits, body=""):
    """Open a pull request. Each commit maps paths to their new text, or to None to delete them."""
    repo.call("repo_create_branch", new_branch_name=(branch := unique("work")))
    for files in commits:
        tree = repo.call("get_tree", sha=branch, recursive=True)["tree"]
        blobs = {entry["path"]: entry["sha"] for entry in tree}
        changes = [
            {"operation": "create", "path": path, "content": text}
            if path not in blobs
            else {"operation": "delete", "path": path, "sha": blobs[path]}
            if text is None
            else {"operation": "update", "path": path, "content": text, "sha": blobs[path]}
            for path, text in files.items()
        ]
        repo.files.change(files=changes, message=title, branch=branch)
    made = repo.call("repo_create_pull_request", base="main", head=branch, title=title, body=body)
    return made["number"]


def merged(repo, number, style="merge"):
    """Merge it and delete its branch. Gitea refuses while it is still checking."""

    def attempt():
        try:
            repo.call(
                "repo_merge_pull_request", index=number, Do=style, delete_branch_after_merge=True
            )
        except GiteaError as error:
            if error.status != 405:
                raise
            return False
        return True

    eventually(attempt)
    return number
