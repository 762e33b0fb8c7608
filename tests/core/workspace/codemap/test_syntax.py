import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.workspace.codemap.symbols import syntax_error

BROKEN = [
    ("a.py", "x = 1\ndef f(:\n    pass\n"),
    ("a.py", "def f():\nreturn f'{1}'\n"),
    ("a.py", "x = 1\nprint(f'{x}'\n"),
    ("a.js", "let a;\nfunction f() {\n  return 1;\n"),
    ("a.js", "let a;\na = a + ;\n"),
    ("a.ts", "let a;\n<<<<<<< SEARCH\nlet b;\n"),
    ("a.tsx", "let a;\nf(<p>it's</p>));\n"),
    ("a.go", "package a\nfunc f() {\n"),
    ("a.rs", "fn f() {}\n}\n"),
    ("A.java", "class A {\n  void f( { }\n}\n"),
    ("a.c", "int a;\nint f() { return '}';\n"),
    ("a.JSON", '{\n"a": 1,,\n}'),
    ("a.toml", "a = 1\nb = \n"),
    ("a.yml", "a: 1\nb: c: d\n"),
]
VALID = [
    ("a.py", "\ufeffx = '\\d'\r\n"),
    ("a.py", "type A = int\ndef f[T](a: T): return f'{a['k']}'\n"),
    ("a.py", "def f[T = int](a: T): ...\n"),
    ("a.py", "try: ...\nexcept A, B: ...\nx = t'{a}'\n"),
    ("a.js", 'import defer * as a from "a";\nconst b = /[(]/, c = `${b}}`;\n'),
    ("a.js", "// @flow\nfunction f(a: ?number): {| b: string |} {}\n"),
    ("a.ts", 'export type * from "a";\ninterface A<in out T> {}\n'),
    ("a.go", "package a\nvar p = new(1 + 2)\n"),
    ("a.rs", 'unsafe extern "C" { pub safe fn f(); }\n'),
    ("A.java", "import module java.base;\nvoid main() {}\n"),
    ("a.c", "#define OPEN {\nAPI(int) f(void) { EACH(a, +) { g('('); } }\n"),
    ("a.c", "#if A\nint f(int a) {\n#else\nint f(void) {\n#endif\n}\n"),
    ("tsconfig.json", "{ // comment\n}"),
    ("a.yaml", "a: !Ref b\n---\nc: 1\n"),
    ("a.yaml", "{{- if .Values.a }}\na: 1\n{{- end }}\n"),
    ("a.txt", "((("),
]


@pytest.mark.parametrize(("path", "text"), BROKEN)
def test_a_broken_file_is_reported_with_its_line_unless_it_was_broken_before(path, text):
    for before in (None, ""):
        message = syntax_error(path, before, text)
        assert message.startswith(f"{path}, line 2: ")
        assert message.endswith(text.split("\n")[1].rstrip())
    assert syntax_error(path, text, f"{text}\n") is None


@pytest.mark.parametrize(("path", "text"), VALID)
def test_valid_code_passes_even_if_the_parser_is_too_old_for_it(path, text):
    assert syntax_error(path, None, text) is None


@given(st.sampled_from([path for path, _ in BROKEN]), st.text("a{}()[]\"'\\/*#:=- \n\r\0é"))
def test_any_text_gets_a_verdict(path, text):
    assert (syntax_error(path, None, text) or f"{path}, line ").startswith(f"{path}, line ")
