"""The languages that can be parsed. Each grammar is a wheel, imported when first needed."""

from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING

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
)
PYTHON = Language(
    "python",
    "py pyi",
    "function_definition class_definition assignment",
    """class_definition block decorated_definition expression_statement if_statement else_clause
    try_statement""",
)
JAVASCRIPT = Language("javascript", "js jsx mjs cjs", *_SCRIPT)
TYPESCRIPT = Language("typescript", "ts mts cts", *_SCRIPT, entry="language_typescript")
TSX = Language("typescript", "tsx", *_SCRIPT, entry="language_tsx")
GO = Language(
    "go",
    "go",
    "function_declaration method_declaration type_spec type_alias method_elem",
    "type_declaration type_spec interface_type",
)
RUST = Language(
    "rust",
    "rs",
    """function_item function_signature_item struct_item enum_item union_item trait_item impl_item
    mod_item type_item const_item static_item macro_definition""",
    "trait_item impl_item mod_item declaration_list",
)
JAVA = Language(
    "java",
    "java",
    """class_declaration interface_declaration enum_declaration record_declaration
    annotation_type_declaration method_declaration constructor_declaration""",
    """class_declaration interface_declaration enum_declaration record_declaration class_body
    interface_body enum_body enum_body_declarations""",
)
C = Language(
    "c",
    "c h",
    """function_definition declaration type_definition struct_specifier enum_specifier
    union_specifier preproc_function_def""",
    "preproc_if preproc_ifdef preproc_else preproc_elif linkage_specification declaration_list",
)
_BY_SUFFIX = {
    suffix: language
    for language in (PYTHON, JAVASCRIPT, TYPESCRIPT, TSX, GO, RUST, JAVA, C)
    for suffix in language.suffixes.split()
}


def suffix_of(path: str) -> str:
    _, dot, suffix = path.rpartition("/")[2].rpartition(".")
    return suffix.lower() if dot else ""


def language_of(path: str) -> Language | None:
    return _BY_SUFFIX.get(suffix_of(path))
