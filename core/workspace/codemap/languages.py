"""The languages that are understood, and the source files that are written in them."""

import os
import re
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

MOST_BYTES = 400_000


if TYPE_CHECKING:
    from tree_sitter import Node


@dataclass(frozen=True)
class Language:
    name: str
    suffixes: str
    definitions: str
    """The kinds of node that define a symbol."""
    containers: str
    """The kinds of node in which more definitions are looked for."""
    naming: tuple[bytes, ...]
    """Patterns that capture a defined name. Each starts with plain text, which `re` finds fast."""
    entry: str = "language"

    def parse(self, source: bytes) -> "Node":
        import tree_sitter

        grammar = getattr(import_module(f"tree_sitter_{self.name}"), self.entry)()
        return tree_sitter.Parser(tree_sitter.Language(grammar)).parse(source).root_node


_SCRIPT = (
    """function_declaration generator_function_declaration class_declaration method_definition
    lexical_declaration variable_declaration assignment_expression abstract_class_declaration
    interface_declaration type_alias_declaration enum_declaration internal_module
    function_signature method_signature abstract_method_signature""",
    """export_statement expression_statement class_declaration abstract_class_declaration class
    class_body interface_declaration interface_body internal_module statement_block
    ambient_declaration""",
    (
        rb"function (\w+)",
        rb"class (\w+)",
        rb"\n(?:(?:export )?(?:const|interface|type|enum) |  (?:async )?(?=\w++\())(\w+)",
    ),
)
PYTHON = Language(
    "python",
    "py pyi",
    "function_definition class_definition assignment",
    """class_definition block decorated_definition expression_statement if_statement else_clause
    try_statement""",
    (rb"def (\w+)", rb"class (\w+)"),
)
JAVASCRIPT = Language("javascript", "js jsx mjs cjs", *_SCRIPT)
TYPESCRIPT = Language("typescript", "ts mts cts", *_SCRIPT, entry="language_typescript")
TSX = Language("typescript", "tsx", *_SCRIPT, entry="language_tsx")
GO = Language(
    "go",
    "go",
    "function_declaration method_declaration type_spec type_alias method_elem",
    "type_declaration type_spec interface_type",
    (rb"\nfunc (?:\([^)\n]*\) )?(\w+)", rb"\ntype (\w+)"),
)
RUST = Language(
    "rust",
    "rs",
    """function_item function_signature_item struct_item enum_item union_item trait_item impl_item
    mod_item type_item const_item static_item macro_definition""",
    "trait_item impl_item mod_item declaration_list",
    (rb"fn (\w+)", rb"struct (\w+)", rb"enum (\w+)", rb"trait (\w+)"),
)
JAVA = Language(
    "java",
    "java",
    """class_declaration interface_declaration enum_declaration record_declaration
    annotation_type_declaration method_declaration constructor_declaration""",
    """class_declaration interface_declaration enum_declaration record_declaration class_body
    interface_body enum_body enum_body_declarations""",
    (rb"class (\w+)", rb" p(?:ublic|rivate|rotected) (?:[^\s(=]++ ){1,6}(\w+)\("),
)
C = Language(
    "c",
    "c h",
    """function_definition declaration type_definition struct_specifier enum_specifier
    union_specifier preproc_function_def""",
    "preproc_if preproc_ifdef preproc_else preproc_elif linkage_specification declaration_list",
    (rb"\n(?:\w++[ *]++){0,6}(\w+)(?:\(| \{)", rb"#define (\w+)"),
)
_BY_SUFFIX = {
    suffix: language
    for language in (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, GO, RUST, JAVA, C)
    for suffix in language.suffixes.split()
}


def suffix_of(path: str) -> str:
    _, dot, suffix = path.rpartition(".")
    return suffix.lower() if dot and "/" not in suffix else ""


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(suffix_of(path))


def defined_names(path: str, source: bytes) -> bytes:
    """The names that a file defines, found without parsing.

    Near enough to rank files by, in a small part of the time that parsing takes.
    """
    patterns = language.naming if (language := language_of(path)) else ()
    return b" ".join([b" ".join(re.findall(pattern, source)) for pattern in patterns])


class Sources:
    """Reads a repository's files.

    Paths stay strings here: making 50,000 `Path` objects costs more than the system calls.
    """

    def __init__(self, root: Path) -> None:
        self._prefix = f"{root.resolve()}/"
        self._plain_folders = {"": True}

    def size(self, path: str) -> int:
        try:
            return os.lstat(self._prefix + path).st_size
        except OSError:
            return 0

    def read(self, path: str, limit: int = MOST_BYTES) -> bytes:
        """The start of a text file. Empty for one that is binary, missing, unreadable or a link."""
        if not self._is_plain(path.rpartition("/")[0]):
            return b""
        try:
            file = os.open(self._prefix + path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
            try:
                data = os.read(file, limit)
            finally:
                os.close(file)
        except (OSError, ValueError):
            return b""
        return b"" if b"\0" in data else data

    def text(self, path: str) -> str:
        return self.read(path).decode("utf-8-sig", errors="replace")

    def _is_plain(self, folder: str) -> bool:
        if folder not in self._plain_folders:
            parent, _, name = folder.rpartition("/")
            leaves = name == ".." or os.path.islink(self._prefix + folder)  # noqa: PTH114
            self._plain_folders[folder] = not leaves and self._is_plain(parent)
        return self._plain_folders[folder]
