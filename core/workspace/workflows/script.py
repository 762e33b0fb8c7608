"""A step's script as statements, and statements as one command again."""

import posixpath
import re
import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import pairwise

import tree_sitter_bash
from tree_sitter import Language, Node, Parser

from prefect_gitea.workspace.workflows.events import WORKSPACE

_BASH = Language(tree_sitter_bash.language())
_PREFIX = re.compile(
    r"(?:(?:time|env|command(?! -)|exec|nohup|timeout \d+\w?|\w+=\S*) "
    r"|corepack (?=p?npm|yarn)|sudo (?=(?:npm|pip3?|gem) install))*"
    r"(?:(?:\S*/)?python[\d.]*(?: -[IuB]| -[WX] ?\S+)* -m "
    r"|(?:\S*/)?(?:\.bin|\w*env/bin|\.venv/bin|usr/bin)/)?"
)
_CONDITION = re.compile(r"\[|test |command -v |which ")
_TO_A_FILE = re.compile(r"[1&]?>[>|]?+\s*+(?!&|/dev/null)")
_LAUNCHER = re.compile(
    r"(?:(?:uv|uv tool|poetry|pdm|pipenv|hatch|pipx) run"
    r"|(?:pnpm|npm|yarn|bundle) exec|npx|bunx|uvx)"
    r"(?: --(?:group|extra|with|python|package|project|directory|from) [^-\s]\S*| -\S+)* "
)


@dataclass(frozen=True)
class Call:
    """One program that a statement starts."""

    text: str
    """As it is written, from the program's name on."""
    start: int
    """Its place in the statement's bytes."""
    words: tuple[str, ...]
    captured: bool = False
    """What it prints goes to a file, a pipe or a substitution."""

    @property
    def line(self) -> str:
        """The words without quotes, and without such a prefix as `python -m`."""
        return _without(_PREFIX, " ".join(word.replace(" ", "_") for word in self.words))

    @property
    def launched(self) -> str:
        """`line`, also without such a launcher as `uv run`."""
        return _without(_PREFIX, _without(_LAUNCHER, self.line))


@dataclass(frozen=True)
class Statement:
    text: str
    calls: tuple[Call, ...]
    simple: bool
    """It is one command, so it means the same after `&&`."""

    def rewritten(self, rewrite: Callable[[Call], str]) -> str:
        data, done = self.text.encode(), len(self.text.encode())
        for call in reversed(self.calls):
            if (end := call.start + len(call.text.encode())) <= done:
                data = data[: call.start] + rewrite(call).encode() + data[end:]
                done = call.start
        return data.decode()


@dataclass(frozen=True)
class Command:
    """A statement, with all that it needs to run apart from its step."""

    text: str
    folder: str = "."
    env: Mapping[str, str] = field(default_factory=dict)
    exports: tuple[str, ...] = ()
    """Shell that sets the variables whose values are known only when it runs."""


@lru_cache(maxsize=512)
def statements(script: str) -> tuple[Statement, ...]:
    """Split a script at its lines and its `&&`."""
    data = script.encode()
    root = Parser(_BASH).parse(data).root_node
    if root.has_error:
        return (whole(script),)
    found = []
    for node in root.named_children:
        if node.next_sibling and node.next_sibling.type == "&":
            found.append(whole(f"{_source(node)} &"))
        elif node.type == "list" and _CONDITION.match(_source(node)):
            # `test -f a && b` fails a script for a missing file only as its last line.
            found.append(whole(_source(node) + "\n:" * bool(node.next_named_sibling)))
        elif node.type != "comment":
            cuts = [node.start_byte, *_cuts(node), node.end_byte]
            parts = (data[a:b].decode().removeprefix("&&") for a, b in pairwise(cuts))
            found += [whole(re.sub(r"^(?:\\\n|\s)+|\s*\\\n\s*$", "", part)) for part in parts]
    return tuple(found)


@lru_cache(maxsize=512)
def whole(script: str) -> Statement:
    """Take a script as one statement."""
    text = script.strip()
    data = text.encode()
    root = Parser(_BASH).parse(data).root_node
    calls = []
    waiting = [(root, False)]
    while waiting:
        node, captured = waiting.pop()
        captured = captured or _captures(node)
        for child in reversed(node.children):
            piped = node.type == "pipeline" and child.end_byte < node.end_byte
            waiting.append((child, captured or piped))
        if node.type == "command" and (name := node.child_by_field_name("name")):
            words = (name, *node.children_by_field_name("argument"))
            source = data[name.start_byte : node.end_byte].decode()
            calls.append(Call(source, name.start_byte, tuple(map(_unquoted, words)), captured))
        elif node.type == "test_command":
            calls.append(Call("[", node.start_byte, ("test",)))
    only = root.children[0] if root.child_count == 1 and not root.has_error else None
    if only and only.type == "redirected_statement" and "<<" not in text:
        only = only.child_by_field_name("body")
    return Statement(text, tuple(calls), bool(only and only.type == "command"))


def in_shell(script: str, pipefail: bool) -> str:
    """Build the command that runs a script as a runner does, and stops at its first failure."""
    return f"bash -e{'o pipefail' * pipefail} -c {shlex.quote(script)}"


def joined(commands: Sequence[Command], folder: str, env: Mapping[str, str]) -> str:
    """Build one command of them, to be run in `folder` with `env`."""
    parts = []
    for command in commands:
        before = [
            f"export {name}={quoted(value)}"
            for name, value in command.env.items()
            if env.get(name) != value
        ]
        before += command.exports
        if command.folder != folder:
            before.insert(0, f"cd {shlex.quote(way(folder, command.folder))}")
        if "GITHUB_WORKSPACE" in " ".join([*before, command.text]):
            top = "$PWD" if folder == "." else f"$(cd {way(folder, '.')} && pwd)"
            before.insert(0, f'export GITHUB_WORKSPACE="{top}"')
        part = " && ".join([*before, command.text])
        parts.append(f"({part})" if before and len(commands) > 1 else part)
    return " && ".join(parts)


def quoted(value: str) -> str:
    """Quote a value, in which only the workspace's path is filled in."""
    pieces = (shlex.quote(piece) if piece else "" for piece in value.split(WORKSPACE))
    return f'"{WORKSPACE}"'.join(pieces) or "''"


def way(start: str, end: str) -> str:
    path = posixpath.relpath(f"/{end}", f"/{start}")
    return f"./{path}" if path.startswith("-") else path


def _cuts(node: Node) -> Iterator[int]:
    """Yield the place of each `&&`, if the statement is a plain chain of commands."""
    signs: list[Node] = []
    part: Node | None = node
    while part and part.type in ("list", "redirected_statement"):
        signs += [child for child in part.children if child.type in ("&&", "||")]
        part = part.children[0]
    if all(sign.type == "&&" for sign in signs):
        yield from sorted(sign.start_byte for sign in signs)


def _captures(node: Node) -> bool:
    redirects = (_source(child) for child in node.children if child.type == "file_redirect")
    return node.type.endswith("_substitution") or any(map(_TO_A_FILE.match, redirects))


def _source(node: Node) -> str:
    return (node.text or b"").decode()


def _unquoted(node: Node) -> str:
    try:
        return " ".join(shlex.split(_source(node)))
    except ValueError:
        return _source(node)


def _without(prefix: re.Pattern[str], line: str) -> str:
    return line[found.end() :] if (found := prefix.match(line)) else line
