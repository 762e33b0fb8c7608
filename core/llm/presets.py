"""How endpoints differ, as rows of one table."""

import re
from dataclasses import dataclass


@dataclass(frozen=True)
class Preset:
    name: str
    base_url: str = ""
    key_variable: str | None = None
    """Names the key that this endpoint needs, and that no other gets."""
    model: str | None = None
    context_tokens: int = 128_000
    limit_field: str = "max_tokens"
    takes_schema: bool = True


OPENAI = Preset(
    "openai",
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "gpt-5-mini",
    limit_field="max_completion_tokens",
)
GEMINI = Preset(
    "gemini",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    "GEMINI_API_KEY",
    "gemini-flash-latest",
)
ANTHROPIC = Preset(
    "anthropic",
    "https://api.anthropic.com/v1",
    "ANTHROPIC_API_KEY",
    "claude-sonnet-4-5",
    takes_schema=False,
)
OPENROUTER = Preset(
    "openrouter", "https://openrouter.ai/api/v1", "OPENROUTER_API_KEY", "openrouter/auto"
)
OLLAMA = Preset("ollama", "http://localhost:11434/v1", context_tokens=4096)
MOCK = Preset("mock", model="mock")
COMPATIBLE = Preset("openai-compatible", context_tokens=32_000)

PRESETS = {row.name: row for row in (OPENAI, GEMINI, ANTHROPIC, OPENROUTER, OLLAMA, MOCK)}


_ADDRESS = re.compile(r"(https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?)(/[^\s?#]*)?", re.I)


def is_address(base_url: str) -> bool:
    return bool(_origin(base_url))


def preset_at(base_url: str) -> Preset:
    """The row that an address belongs to, judged without contacting it."""
    origin = _origin(base_url)
    if origin.endswith(":11434"):
        return OLLAMA
    hosted = (row for row in PRESETS.values() if row.key_variable)
    return next((row for row in hosted if _origin(row.base_url) == origin), COMPATIBLE)


def _origin(base_url: str) -> str:
    address = _ADDRESS.fullmatch(base_url)
    return address[1].lower() if address else ""
