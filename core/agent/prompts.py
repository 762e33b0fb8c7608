"""The prompts are the Markdown templates in `prompts/`."""

import re
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined


def fenced(text: str, language: str = "") -> str:
    """`text` in a code fence that nothing in it can close."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text.removesuffix(chr(10))}\n{fence}"


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("prompts")),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters["fenced"] = fenced


def render(name: str, /, **values: object) -> str:
    return _TEMPLATES.get_template(f"{name}.md").render(values).strip()
