"""The one Gitea client: every action by name, and the same actions as a tree of methods."""

import copy
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self
from urllib.parse import quote

from prefect_gitea.errors import AgentError, ArgumentError, GiteaError
from prefect_gitea.gitea import quirks, request, tree
from prefect_gitea.gitea.arguments import Arguments, checked, split_repository
from prefect_gitea.gitea.catalogue import Action, Catalogue
from prefect_gitea.gitea.connection import Connection
from prefect_gitea.gitea.discovery import Discovery
from prefect_gitea.gitea.exchange import Confinement, Exchange
from prefect_gitea.safety.screen import map_texts

if TYPE_CHECKING:
    from prefect_gitea.events import Observer


@dataclass(frozen=True)
class ErrorResult:
    """What a client with `raise_errors=False` returns for a failure. It is false."""

    action: str
    error: AgentError
    value: Any = None
    """The client's `default`."""

    def __bool__(self) -> bool:
        return False


class Gitea:
    """A client for one Gitea, safe to share between threads.

    gitea.call("repo_create_branch", owner="acme", repo="api", new_branch_name="x")
    gitea.repo("acme/api").branches.create(new_branch_name="x")
    """

    def __init__(
        self,
        url: str,
        token: str,
        *,
        ca_file: str | Path | None = None,
        username: str | None = None,
        password: str | None = None,
        observers: Iterable["Observer"] = (),
        raise_errors: bool = True,
        default: Any = None,
        timeout: float = 60,
        retries: int = 3,
    ) -> None:
        self._connection = Connection(url, token, ca_file, timeout, retries)
        login = (username, password) if username and password else None
        self._exchange = Exchange(self._connection, Discovery(self._connection), login)
        self._observers = tuple(observers)
        self._raise_errors, self._default = raise_errors, default
        self._confinement: Confinement | None = None
        self._group = ""
        self._outgoing: Callable[[str], str] = str
        self.url = self._connection.url
        self.active: Mapping[str, Any] = {}
        """The `owner`, `repo` and `index` that fill in omitted arguments."""

    def call(self, action: str, /, **arguments: Any) -> Any:
        """Run one action. For a list, the result is one page."""
        return self._reported(action, arguments, self._one)

    def each(self, action: str, /, **arguments: Any) -> Iterator[Any]:
        """Yield every item of a list, page by page. A failure always raises."""
        items = []
        try:
            for item in self._every(action, arguments):
                items += [item] if self._observers else []
                yield item
        except AgentError as error:
            for observer in self._observers:
                observer.on_error(action, arguments, error)
            raise
        except GeneratorExit:
            pass
        for observer in self._observers:
            observer.on_result(action, arguments, items)

    def whole(self, action: str, /, **arguments: Any) -> Any:
        """Run one action. For a list, the result is the items of every page."""

        def run(name: str, given: Arguments) -> Any:
            found = self._resolved(name, given)
            if found.lists and found.name != "repo_get_combined_status_by_ref":
                return list(self._every(name, given))
            return self._one(name, given)

        return self._reported(action, arguments, run)

    def check(
        self, action: str, arguments: Mapping[str, Any], unresolved: Collection[str] = ()
    ) -> Arguments:
        """Raise what a call would raise before its request, or return its complete arguments.

        `unresolved` names arguments that are left out here because their values come later.
        """
        found = self._known.find(action)
        if self._confinement:
            self._confinement.admit(found)
        complete = checked(found, arguments, self.active, unresolved)
        if self._confinement:
            self._confinement.require(found, complete)
        (request.path if unresolved else request.build)(found, complete, self._known)
        return complete

    @property
    def confined(self) -> bool:
        return self._confinement is not None

    def permits(self, action: str) -> bool:
        """False for an action that this client denies whatever its arguments."""
        return not (self._confinement and self._confinement.objection(self._known.find(action)))

    def repo(self, full_name: str | None = None) -> Self:
        """Return the actions of the group `repo`, with OWNER/NAME as the active repository."""
        view = copy.copy(self)
        view._group = "repo"
        if full_name is not None:
            view.active = dict(zip(("owner", "repo"), split_repository(full_name), strict=True))
        return view

    def issue(self, index: int) -> Self:
        """Return the same client with an active issue or pull request."""
        view = copy.copy(self)
        view.active = {**self.active, "index": index}
        return view

    pull = issue

    def confined_to(self, full_name: str) -> Self:
        """Return a client for a run on one repository, which is also its active one."""
        view = self.repo(full_name)
        self._require(full_name)
        view._confinement = Confinement(**view.active)
        view._exchange = replace(self._exchange, confinement=view._confinement)
        return view

    def raising(self) -> Self:
        """Return the same client with `raise_errors` on."""
        view = copy.copy(self)
        view._raise_errors = True
        return view

    def clone_url(self, full_name: str) -> str:
        self._require(full_name)
        return f"{self.web_url(*split_repository(full_name))}.git"

    def git_environment(self) -> dict[str, str]:
        """Return variables that give one git call the token and the private CA for this Gitea."""
        return self._connection.git_environment()

    def web_url(self, *segments: str | int) -> str:
        """Return a page's address.

        Those in replies use the server's ROOT_URL, which may be wrong.
        """
        parts = [part for segment in segments for part in str(segment).split("/")]
        if {".", ".."} & set(parts):
            raise ArgumentError("A link cannot hold '.' or '..' as a part.")
        return "/".join([self.url, *(quote(part, safe="") for part in parts)])

    def close(self) -> None:
        self._connection.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return tree.child(self._group, name, self._from_tree)

    def __dir__(self) -> list[str]:
        return sorted({*super().__dir__(), *tree.children(self._group)})

    def __repr__(self) -> str:
        return f"<Gitea {' '.join([self.url, '/'.join(map(str, self.active.values()))]).strip()}>"

    @property
    def _known(self) -> Catalogue:
        return self._exchange.discovery.known

    def _catalogue(self) -> Catalogue:
        """Return the server's actions, or while it is away those that are known."""
        with suppress(GiteaError):
            return self._exchange.discovery.learn()
        return self._known

    def _resolved(self, name: str, given: Arguments) -> Action:
        """Return the server's own action. A mistake is named even if the server is away."""
        try:
            if self._exchange.discovery.due:
                self.check(name, given)
        except (ArgumentError, GiteaError):
            return self._catalogue().find(name)
        return self._exchange.discovery.learn().find(name)

    def _filtering(self, outgoing: Callable[[str], str]) -> Self:
        """Return a client that passes every text in a call's arguments through `outgoing`."""
        view = copy.copy(self)
        view._outgoing = outgoing
        return view

    def _observed_by(self, observers: Iterable["Observer"]) -> Self:
        view = copy.copy(self)
        view._observers = tuple(observers)
        return view

    def _attachment(self, uuid: str, limit: int) -> bytes:
        """Return a file that is attached in the active repository. The API only lists them."""
        parts = (self.active["owner"], self.active["repo"], "attachments", uuid)
        return self._connection.download(self.web_url(*parts).removeprefix(f"{self.url}/"), limit)

    def _require(self, full_name: str) -> None:
        if self._confinement:
            self.check("repo_get", {"repo": full_name})

    def _from_tree(self, action: Action, arguments: Arguments) -> Any:
        run = self.call if arguments.keys() & {"page", "limit"} else self.whole
        return run(action.name, **arguments)

    def _one(self, name: str, given: Arguments) -> Any:
        action = self._resolved(name, given := map_texts(given, self._outgoing))
        arguments = quirks.prepared(self._exchange, action, self.check(name, given))
        return quirks.performed(self._exchange, action, arguments)

    def _every(self, name: str, given: Arguments) -> Iterator[Any]:
        action = self._resolved(name, given)
        if not action.lists:
            raise ArgumentError(f"{name} does not return a list.")
        arguments = quirks.prepared(self._exchange, action, self.check(name, given))
        return quirks.listed(self._exchange, action, arguments)

    def _reported(
        self, name: str, arguments: Arguments, run: Callable[[str, Arguments], Any]
    ) -> Any:
        try:
            result = run(name, arguments)
        except AgentError as error:
            for observer in self._observers:
                observer.on_error(name, arguments, error)
            if self._raise_errors:
                raise
            return ErrorResult(name, error, self._default)
        for observer in self._observers:
            observer.on_result(name, arguments, result)
        return result
