"""HumanEval problems (Chen et al., 2021) as repositories that test the docstring's examples."""

import ast
import doctest
import gzip
import json
from itertools import islice
from pathlib import Path

from benchmarks.evaluation.task import Task

TESTS = """\
import unittest

from solution import {names}


class SolutionTest(unittest.TestCase):
    def test_{name}(self):
{body}
"""


def humaneval_tasks(path: Path, count: int) -> list[Task]:
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt", encoding="utf-8-sig") as lines:
        return [_task(json.loads(line)) for line in islice(filter(str.strip, lines), count)]


def _task(problem: dict[str, str]) -> Task:
    name, source = problem["entry_point"], problem["prompt"].lstrip()
    hidden = _tests("*", name, ["random.seed(0)", f"check({name})"])
    return Task(
        version=1,
        id=problem["task_id"].lower().replace("/", "-"),
        suite="humaneval",
        goal=f"Implement `{name}` in solution.py as its docstring describes.",
        check="python3 -m unittest test_solution",
        files={"solution.py": source + "    raise NotImplementedError\n"},
        visible={"test_solution.py": _tests(name, name, _assertions(source, name))},
        hidden={"test_solution.py": f"import random\n{hidden}\n{problem['test']}"},
        reference={"solution.py": source + problem["canonical_solution"]},
    )


def _tests(names: str, name: str, statements: list[str]) -> str:
    return TESTS.format(names=names, name=name, body="\n".join(" " * 8 + s for s in statements))


def _assertions(source: str, name: str) -> list[str]:
    functions = {n.name: n for n in ast.parse(source).body if isinstance(n, ast.FunctionDef)}
    examples = doctest.DocTestParser().get_examples(ast.get_docstring(functions[name]) or "")
    return [
        f"self.assertEqual({ast.unparse(ast.parse(e.source))}, {e.want.strip() or None})"
        for e in examples
    ] or [f'self.assertNotIn("NotImplementedError", {name}.__code__.co_names)']
