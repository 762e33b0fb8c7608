"""Which of a repository's files a text names, and which ones a file imports."""

import posixpath
import re
import sys
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from pathlib import Path
from urllib.parse import unquote

from prefect_gitea.workspace.codemap.languages import Sources, language_of, suffix_of

_TEST = re.compile(
    r"(?:^|/)(?:tests?|__tests__|specs?|testdata|e2e)/"
    r"|(?:(?:^|/)(?:test[_-][^/]*|tests?|conftest|Test[A-Z]\w*)|[._-](?:tests?|spec)|\wTests?)"
    r"\.(?!ya?ml|json|md|rst|txt)\w+$"
)
_WORD = re.compile(r"\w+")
_LIBRARY = re.compile(r"(?:site-packages|dist-packages|node_modules|lib/python[\d.]+|pkg/mod)/")
_SCRIPTS = ("", ".ts", ".tsx", ".js", ".jsx", ".mjs", ".cjs", "/index.ts", "/index.js")

_SPACED = bytes(b if chr(b).isalnum() or b == ord("_") or b > 127 else 32 for b in range(256))
_PART = re.compile(r"[A-Z]{2,}(?![a-z])|[A-Za-z][a-z]+|\d{3,}|[^\W\x00-\x7f]+")
_ENDING = re.compile(r"(?<=\w{3})(?:ie[sd]?|ing|ions?|ers?|ed|es|(?<!s)s|e|y)$")
_FILLER = frozenset(
    """about add added adds after all also an and any are as at be because been before bug but by
    can could do does doesn don for from fix fixed fixes has have how if in instead into is it its
    make more no not now of on one only or our please should so some than that the their them then
    there these they this to use used uses using was we were what when where which while will with
    would you""".split()  # noqa: SIM905
)


def is_test(path: str) -> bool:
    return bool(_TEST.search(path))


def named_files(text: str, paths: Sequence[str]) -> list[str]:
    """The files that `text` names without doubt, in the order in which it first does."""
    text = _composed(unquote(text).replace("\\", "/"))
    words = set(_WORD.findall(text))
    by_name = defaultdict(list)
    for path in paths if words else ():
        name = path.rpartition("/")[2]
        name = name if name.isascii() else _composed(name)
        stem = name.partition(".")[0]
        if stem in words or not stem.isidentifier():  # spares most files a search of the text
            by_name[name].append(path)
    found = []
    for name, namesakes in by_name.items():
        if words.issuperset(_WORD.findall(name)):
            ends = re.finditer(rf"{re.escape(name)}(?![\w/]|[.-]\w)", text)
            leads = {text[max(0, end.start() - 200) : end.start()]: end.end() for end in ends}
            for lead, end in leads.items():
                if meant := _meant(lead, name, namesakes):
                    found.append((end, -len(meant), meant))
    # "page name.tsx" also ends in "name.tsx": the longest name at a place wins.
    longest = {end: path for end, _, path in sorted(found, reverse=True)}
    return list(dict.fromkeys(longest[end] for end in sorted(longest)))


def _meant(lead: str, name: str, namesakes: list[str]) -> str | None:
    """Which file `name` is, given the text before it."""
    folder = re.split(r"[\s\"'`(<@=,:]", lead)[-1]
    if re.search(r"[\w.-]$", lead):
        return None
    if not (folder.endswith("/") or "." in name or lead.endswith(("@", "`")) or name[0].isupper()):
        return None  # a script called `build` is not named by that word
    whole = [
        path
        for path in namesakes
        if (lead + name).endswith(written := _composed(path))
        and not re.search(r"[\w.-]$", (lead + name).removesuffix(written))
    ]
    best = max(whole, key=len, default=None)
    if library := _LIBRARY.search(folder):
        return best if best and library[0] in best else None
    tail = "/" + re.sub(r"^(?:\.*/|[^\w.\[])+|^\[(?!.*\])", "", folder) + name
    partial = [path for path in namesakes if f"/{_composed(path)}".endswith(tail)]
    if best and (best in partial or not partial):
        return best
    return partial[0] if len(partial) == 1 else None


def _composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


def imported_by(root: Path, path: str, paths: Sequence[str]) -> list[str]:
    """The files that `path` imports, and those of its package that it uses without an import."""
    if not (language := language_of(path)):
        return []
    text, folder = Sources(root).text(path), posixpath.dirname(path)
    if language.name == "go":
        return _go_imports(text, path, paths)
    imports = {"python": _python, "rust": _rust, "java": _java, "c": _c}.get(language.name, _script)
    wanted = list(imports(text, folder))
    names = {posixpath.basename(ending) for choices in wanted for ending in choices}
    by_name = defaultdict(list)
    for other in paths:
        if (name := other.rpartition("/")[2]) in names and other != path:
            by_name[name].append(other)
    found = []
    for choices in wanted:
        for ending in choices:
            namesakes = by_name[posixpath.basename(ending)]
            if fits := [other for other in namesakes if f"/./{other}".endswith(f"/{ending}")]:
                found.append(min(fits, key=lambda other: _distance(path, other)))
                break
    return list(dict.fromkeys(found))


def _distance(path: str, other: str) -> tuple[int, int]:
    return -posixpath.commonprefix([path, other]).count("/"), other.count("/")


def _beside(folder: str, relative: str) -> str:
    return "./" + posixpath.normpath(posixpath.join(folder, relative))


# Each of these gives, for every import, the endings that its file's path may have, likeliest first.
# An ending that starts with "./" is a whole path.


def _python(text: str, folder: str) -> Iterator[list[str]]:
    statement = r"^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([^()]*\)|.*)"
    for dots, package, members in re.findall(statement, text, re.MULTILINE):
        for member in re.findall(r"(?:^|[,(])\s*([\w.*]+)", re.sub(r"#.*", "", members)):
            modules = [f"{package}.{member}".strip("."), *([package] if package or dots else [])]
            stems = [module.replace(".", "/") for module in modules]
            if dots:
                stems = [_beside(folder, "../" * (len(dots) - 1) + stem) for stem in stems]
            elif stems[0].partition("/")[0] in sys.stdlib_module_names:
                stems = [_beside(place, stem) for place in (folder, "") for stem in stems]
            yield [stem + ending for stem in stems for ending in (".py", "/__init__.py")]


def _script(text: str, folder: str) -> Iterator[list[str]]:
    for target in re.findall(r"""\b(?:from|import|require)[\s(]*["']([.@~][^"'\n]*)""", text):
        stem = _beside(folder, target) if target[0] == "." else re.sub(r"^[@~]/", "", target)
        stems = (stem, re.sub(r"\.[mc]?jsx?$", "", stem))  # TypeScript imports a.ts as a.js
        yield [(stem + ending).replace("././", "./") for stem in stems for ending in _SCRIPTS]


def _rust(text: str, folder: str) -> Iterator[list[str]]:
    for module in re.findall(r"\bmod (\w+);", text):
        yield [_beside(folder, f"{module}.rs"), f"{module}/mod.rs", f"{module}.rs"]
    for crate, route, group in re.findall(r"\buse (\w+)((?:::\w+)*)(?:::\{([^;]*))?", text):
        if crate not in ("std", "core", "alloc"):
            for member in re.findall(r"\w+(?:::\w+)*", group) or [""]:
                parts = re.findall(r"\w+", f"{route}::{member}")
                stems = ["/".join(["src", *parts[:count]]) for count in range(len(parts), 0, -1)]
                files = [stem + ending for stem in stems for ending in (".rs", "/mod.rs")]
                yield [*files, "src/lib.rs"]


def _java(text: str, folder: str) -> Iterator[list[str]]:
    for name in re.findall(r"^import (?:static )?([a-z\d_.]+[A-Z]\w*)", text, re.MULTILINE):
        yield [name.replace(".", "/") + ".java"]
    package = re.search(r"^package ([\w.]+)", text, re.MULTILINE)
    prefix = package[1].replace(".", "/") + "/" if package else ""
    for name in dict.fromkeys(re.findall(r"\b[A-Z]\w*", text)):
        yield [f"{prefix}{name}.java"]


def _c(text: str, folder: str) -> Iterator[list[str]]:
    for header in re.findall(r'#\s*include\s*"([^"\n]+)"', text):
        for name in (re.sub(r"\.h$", ".c", header), header):
            yield [_beside(folder, name), name, posixpath.basename(name)]


def _go_imports(text: str, path: str, paths: Sequence[str]) -> list[str]:
    folder, subject = posixpath.dirname(path), path.replace("_test.go", ".go")
    packages = {
        "/".join(parts[start:])
        for parts in (target.split("/") for target in re.findall(r'"([\w.-]+/[\w./-]+)"', text))
        for start in range(1, len(parts))
    }
    found = [
        other
        for other in paths
        if other.rpartition("/")[0] in packages or other.rpartition("/")[0] == folder
        if suffix_of(other) == "go" and other != path and not other.endswith("_test.go")
    ]
    if subject in found:  # its whole package would bury the file that it tests
        return [subject, *(other for other in found if posixpath.dirname(other) != folder)]
    return found


def terms(text: str | bytes) -> Counter[str]:
    """The stem of each word and of each part of a name, and names of several parts as a whole."""
    counts: Counter[str] = Counter()
    for name, count in Counter(_names(text)).items():
        for term in _terms_of(name):
            counts[term] += count
    return counts


def identifiers(text: str) -> set[str]:
    """The terms that stand for a whole name of several parts."""
    return {found[-1] for name in _names(text) if len(found := _terms_of(name)) > 1}


def _names(text: str | bytes) -> list[bytes]:
    data = text.encode(errors="replace") if isinstance(text, str) else text
    return data.translate(_SPACED).split()


@lru_cache(maxsize=1 << 16)
def _terms_of(name: bytes) -> tuple[str, ...]:
    text = name.decode(errors="ignore")
    parts, whole = _PART.findall(text), text.lower().replace("_", "")
    stems = tuple(filter(None, map(_stem, parts)))
    compound = parts and whole != parts[0].lower() and whole.isalnum()
    return (*stems, whole) if compound else stems


@lru_cache(maxsize=1 << 16)
def _stem(part: str) -> str:
    """A word's stem, which is empty if the word says nothing of the subject."""
    if (word := part.lower()) in _FILLER:
        return ""
    stem = _ENDING.sub("", word)
    return stem[:-1] if len(stem) > 3 and stem[-1] == stem[-2] else stem
