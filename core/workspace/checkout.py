"""The real repository: checking it out, committing on a branch, and pushing without force."""

import os
import re
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import count
from pathlib import Path
from urllib.parse import urlsplit

from prefect_gitea.errors import GitError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.workspace import lfs, signing
from prefect_gitea.workspace.git import Git
from prefect_gitea.workspace.patch import Patch, version_of

IDENTITY = ("gitea-agent", "gitea-agent@noreply.localhost")
_SSH = re.compile(
    r"(?:ssh://)?[\w.-]+@(?P<host>[\w.-]+)(?::\d+/|:/?|/)(?P<name>\w[\w.-]*/[\w.-]+)/?"
)
COMMIT_HOOKS = ("pre-commit", "prepare-commit-msg", "commit-msg")
UNDER_WAY = ("MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD")


def branch_name(text: str) -> str:
    words = re.findall(r"[a-z0-9]+", text.lower())
    return "-".join(words[:6])[:40].strip("-") or "change"


def first_free(name: str, taken: Callable[[str], bool]) -> str:
    return next(n for n in (f"{name}-{i}" if i > 1 else name for i in count(1)) if not taken(n))


class Checkout:
    def __init__(self, git: Git, online: Git) -> None:
        """`online` carries the credentials: to fetch, to push, and to check out files of LFS."""
        filters = lfs.filters(git)
        self.git = git.with_config(*filters)
        self.root: Path = git.root
        self.identity: tuple[str, str] | None = None
        """The name and the address to commit with."""
        self._online = online
        self._with_lfs = lfs.with_login(online.with_config(*filters))

    def require_valid(self, branch: str) -> None:
        valid = self.git.run("check-ref-format", "--normalize", f"refs/heads/{branch}", check=False)
        if valid != f"refs/heads/{branch}" or branch.startswith("-") or branch == "HEAD":
            raise UsageError(f"{branch!r} is not a valid branch name.")

    def start(self, branch: str, commit: str) -> None:
        self._with_lfs.run("checkout", "-q", "--force", "--no-track", "-B", branch, commit, "--")

    def fetch(self, ref: str) -> str:
        """Fetch a ref of origin, such as `refs/pull/7/head`. Returns its commit."""
        self._online.run("fetch", "-q", "--no-tags", "--no-recurse-submodules", "origin", ref)
        return self.git.run("rev-parse", "FETCH_HEAD^{commit}")

    def fetch_submodules(self, base_url: str, ssh_url: str = "") -> list[str]:
        """Check out the submodules.

        Only those on the same Gitea, as no other host was named. Returns the others. One that is
        given by its SSH address, like the repository's own `ssh_url`, is fetched with the token.
        """
        if not (self.root / ".gitmodules").is_file():
            return []
        self.git.run("submodule", "-q", "init")
        own = _SSH.fullmatch(ssh_url)
        left, hosts = [], {urlsplit(base_url).hostname, own and own["host"].lower()}
        for entry in self.git.paths("config", "--get-regexp", r"^submodule\..*\.url$"):
            key, url = entry.split("\n", 1)
            path = self.git.run("config", "-f", ".gitmodules", f"{key.removesuffix('url')}path")
            try:
                if (over_ssh := _SSH.fullmatch(url)) and over_ssh["host"].lower() in hosts:
                    self.git.run("config", key, url := f"{base_url}/{over_ssh['name']}")
                if not url.startswith(f"{base_url}/"):
                    raise GitError("it is on another host")
                self._with_lfs.run("submodule", "-q", "update", "--checkout", "--", path)
            except GitError as error:
                if error.passing:
                    raise
                left.append(f"The submodule {path} is not checked out: {error}")
        return left

    def tip(self, branch: str) -> str | None:
        """Where origin's branch stood at the last fetch."""
        return self.git.commit_id(f"refs/remotes/origin/{branch}")

    def has_branch(self, branch: str) -> bool:
        refs = (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}")
        listed = self.git.run("for-each-ref", "--format=%(refname)", *refs).split("\n")
        return any(ref in listed for ref in refs)  # It also lists the refs below these.

    def current_branch(self) -> str:
        return self.git.run("branch", "--show-current")

    def switch(self, branch: str) -> None:
        if branch != self.current_branch():
            create = () if self.has_branch(branch) else ("--no-track", "-c")
            self.git.run("switch", "-q", "--no-overwrite-ignore", *create, branch)

    def uncommitted(self) -> set[str]:
        flags = ("--porcelain", "--no-renames", "--untracked-files=all", "--ignore-submodules=all")
        prefix = self.git.run("rev-parse", "--show-prefix")
        return {entry[3:].removeprefix(prefix) for entry in self.git.paths("status", *flags, ".")}

    def staged(self) -> dict[str, str]:
        """The index: each file's mode and blob."""
        entries = (entry.split("\t", 1) for entry in self.git.paths("ls-files", "--stage"))
        return {path: version for version, path in entries}

    def hooks(self, *names: str) -> list[str]:
        """Those of these hooks that the user's own git would run. Ours runs none."""
        *theirs, _ours = self.git.paths("config", "--type=path", "--get-all", "core.hooksPath")
        asked = self.git.run("rev-parse", "--show-toplevel", "--git-common-dir")
        top, common = (self.root / name for name in asked.split("\n"))
        folder = top / theirs[-1] if theirs else common / "hooks"
        return [name for name in names if os.access(folder / name, os.X_OK)]

    def under_way(self) -> str | None:
        """The merge, rebase or the like that the checkout is in the middle of."""
        folder = self.root / self.git.run("rev-parse", "--git-dir")
        if (folder / "rebase-merge").exists():
            return "rebase"
        heads = (head for head in UNDER_WAY if (folder / head).exists())
        return next((head.removesuffix("_HEAD").lower() for head in heads), None)

    def start_merge(self, commit: str, *options: str) -> list[str]:
        """Merge without committing. Returns the files with conflicts."""
        try:
            self._signed().run("merge", "-q", "--no-commit", "--no-ff", *options, commit)
        except GitError:
            if not self.under_way():
                raise
        return self.git.paths("diff", "--name-only", "--diff-filter=U")

    def conflicts_with(self, branch: str) -> list[str]:
        """The files in which HEAD conflicts with origin's branch as it is now."""
        try:
            return self.start_merge(self.fetch(f"refs/heads/{branch}"), "--autostash")
        finally:
            if self.under_way():
                self._signed().run("merge", "--abort")

    def differs(self, paths: Sequence[str], commit: str) -> bool:
        """Whether git would store these files otherwise than `commit` has them.

        It may not, though their bytes changed: it converts line ends, for one.
        """
        with self._index_of(commit, paths) as trial:
            return bool(trial.run("diff-index", "--cached", "--name-only", commit, "--"))

    def commit(self, paths: Sequence[str], commits: Sequence[tuple[str, Patch]]) -> None:
        """Make a commit of each message and patch: all, or none. A merge is finished as one.

        The last takes `paths` and the files of every patch as they are now. Commits that HEAD has
        already are not made again.
        """
        paths = [*paths, *(change.path for _, patch in commits for change in patch)]
        self._stage(self.git, paths)
        git, (last, _) = self._signed(), commits[-1]
        if self.under_way():
            git.run("commit", "-q", "--cleanup=whitespace", f"--message={last}")
            return
        head = tip = self.git.commit_id("HEAD")
        with self._index_of(head or "--empty", ()) as index:
            trees = [index.run("write-tree")]
            for _, patch in commits[:-1]:
                self._stage_patch(index, patch)
                trees.append(index.run("write-tree"))
            self._stage(index, paths)
            trees.append(index.run("write-tree"))
        made = max(number for number, tree in enumerate(trees) if tree == trees[0])
        signs = signing.signs(git)  # Unlike `git commit`, `commit-tree` has to be told.
        for number, (message, _) in list(enumerate(commits))[made:]:
            if (tree := trees[number + 1]) != trees[number]:
                options = [*(["-p", tip] if tip else []), *["--gpg-sign"] * signs]
                tip = git.run("commit-tree", *options, "-m", message, tree)
        if tip and tip != head:
            git.run("update-ref", "-m", "commit: gitea-agent", "HEAD", tip, head or "")

    def subjects(self, base: str) -> list[tuple[str, str]]:
        """The id and the subject of each commit beyond origin's branch, oldest first. No merges."""
        shown = ("--reverse", "--topo-order", "--no-merges", "--no-show-signature")
        beyond = f"refs/remotes/origin/{base}..HEAD"
        log = self.git.paths("log", *shown, "--ignore-missing", "--format=%H %s", beyond, "--")
        return [(name, subject) for name, _, subject in (entry.partition(" ") for entry in log)]

    def catch_up(self, branch: str, began: str) -> bool:
        """Put our commits on top of what was pushed meanwhile. True if that changed any file.

        The work `began` at that commit. What a force push has dropped since does not come back.
        """
        if not self._online.run("ls-remote", "origin", f"refs/heads/{branch}"):
            return False
        self._online.run(
            "fetch", "-q", "origin", f"+refs/heads/{branch}:refs/remotes/origin/{branch}"
        )
        theirs, before = f"refs/remotes/origin/{branch}", self.git.run("rev-parse", "HEAD^{tree}")
        rewritten = self.git.run("rev-list", "--count", f"{theirs}..{began}") != "0"
        if not rewritten and self.git.run("rev-list", "--count", f"HEAD..{theirs}") == "0":
            return False
        if before == self.git.run("rev-parse", f"{theirs}^{{tree}}"):
            self.git.run("reset", "-q", "--soft", theirs)
            return False
        # A rebase would undo a merge, and with it the resolved conflicts.
        how = ("merge", "--no-edit") if self.git.commit_id("HEAD^2") else ("rebase",)
        start_over = wording().start_over.capitalize()
        if rewritten and how[0] == "merge":
            raise GitError(f"Someone force-pushed to {branch} meanwhile. {start_over}.")
        onto = ("--onto", theirs, began) if rewritten else (theirs,)
        try:
            self._signed().run(*how, "-q", "--autostash", *onto)
        except GitError:
            self.git.run(how[0], "--abort", check=False)
            raise GitError(
                f"Someone pushed to {branch} meanwhile, and their change conflicts with this one. "
                f"{start_over}."
            ) from None
        return before != self.git.run("rev-parse", "HEAD^{tree}")

    def push(self, branch: str) -> None:
        try:
            lfs.upload(self._with_lfs)
            self._online.run(
                "push", "-q", "--no-follow-tags", "origin", f"HEAD:refs/heads/{branch}"
            )
        except GitError as error:
            denied = re.search(r"\b40[13]\b|could not read Username", str(error))
            hint = " The token's user and scopes must allow writing." if denied else ""
            if "protected from unverified commit" in str(error):
                hint = f" The branch's rule requires signed commits. {signing.REMEDY}"
            elif "hook declined" in str(error) and "Internal Server Error" in str(error):
                hint = f" If the branch's rule requires signed commits: {signing.REMEDY}"
            raise GitError(
                f"The push to {branch} was refused: {error}{hint} "
                f"The commit is kept in {self.root}, and {wording().retry} tries again."
            ).caused_by(error) from None

    @contextmanager
    def _index_of(self, commit: str, paths: Sequence[str]) -> Iterator[Git]:
        """Git with an index of its own, which holds `commit` and these files as they are."""
        with tempfile.TemporaryDirectory() as folder:
            git = self.git.with_env({"GIT_INDEX_FILE": f"{folder}/index"})
            git.run("read-tree", commit)
            self._stage(git, paths)
            yield git

    def _stage_patch(self, index: Git, patch: Patch) -> None:
        """Stage versions that the files no longer have, through git's filters all the same."""
        repository = self.git.run("rev-parse", "--absolute-git-dir")
        with tempfile.TemporaryDirectory() as name:
            top = Path(name).resolve()
            root = top / self.git.run("rev-parse", "--show-prefix")
            root.mkdir(parents=True, exist_ok=True)
            for change in patch:
                change.apply(root)
            aside = {"GIT_DIR": repository, "GIT_WORK_TREE": str(top)}
            self._stage(replace(index, root=root).with_env(aside), [c.path for c in patch])

    def _stage(self, git: Git, paths: Sequence[str]) -> None:
        gone = {path for path in paths if not version_of(git.root / path)}
        if present := set(paths) - gone:
            lfs.require_for(git, present)
        if gone:
            git.run("update-index", "--force-remove", "-z", "--stdin", stdin=gone)
        if present:
            git.run("update-index", "--add", "--replace", "-z", "--stdin", stdin=present)

    def knows_user(self) -> bool:
        """Whether git is told who commits."""
        told = ("-c", "user.useConfigOnly=true", "var", "GIT_AUTHOR_IDENT")
        return bool(self.git.run(*told, check=False))

    def _signed(self) -> Git:
        """Git with `identity`, or else the user's, or else ours."""
        if not self.identity and self.knows_user():
            return self._with_lfs
        name, email = self.identity or IDENTITY
        author = {"GIT_AUTHOR_NAME": name, "GIT_AUTHOR_EMAIL": email}
        return self._with_lfs.with_env(
            author | {"GIT_COMMITTER_NAME": name, "GIT_COMMITTER_EMAIL": email}
        )
