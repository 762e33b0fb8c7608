"""What is known of endpoints and their models: addresses, keys, limits and prices."""

import difflib
import re
from contextlib import suppress
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from prefect_gitea.llm.messages import Usage
from prefect_gitea.settings import Api


@dataclass(frozen=True)
class Preset:
    name: str
    base_url: str = ""
    key_variable: str | None = None
    """Names the key that this endpoint needs, and that no other gets."""
    model: str | None = None
    context_tokens: int = 128_000
    """Assumed for a model whose size is not known."""
    api: Api = "chat"
    """Spoken at the vendor's own address."""
    vendor: str | None = None
    """Its name in genai-prices. One's own server has none."""
    limit_field: str = "max_tokens"
    takes_schema: bool = True


OPENAI = Preset(
    "openai",
    "https://api.openai.com/v1",
    "OPENAI_API_KEY",
    "gpt-6.2-sol",
    api="responses",
    vendor="openai",
    limit_field="max_completion_tokens",
)
GEMINI = Preset(
    "gemini",
    "https://generativelanguage.googleapis.com/v1beta/openai",
    "GEMINI_API_KEY",
    "gemini-flash-latest",
    vendor="google",
)
ANTHROPIC = Preset(
    "anthropic",
    "https://api.anthropic.com/v1",
    "ANTHROPIC_API_KEY",
    "claude-sonnet-5-5",
    api="messages",
    vendor="anthropic",
    takes_schema=False,
)
OPENROUTER = Preset(
    "openrouter",
    "https://openrouter.ai/api/v1",
    "OPENROUTER_API_KEY",
    "openrouter/auto",
    vendor="openrouter",
)
DEEPSEEK = Preset(
    "deepseek",
    "https://api.deepseek.com/v1",
    "DEEPSEEK_API_KEY",
    "deepseek-v4-pro",
    vendor="deepseek",
    takes_schema=False,
)
AZURE = Preset(
    "azure",
    key_variable="AZURE_OPENAI_API_KEY",
    model=OPENAI.model,
    api="responses",
    vendor="azure",
    limit_field="max_completion_tokens",
)
OLLAMA = Preset("ollama", "http://localhost:11434/v1", context_tokens=4096)
MOCK = Preset("mock", model="mock")
COMPATIBLE = Preset("openai-compatible", context_tokens=32_000)

PRESETS = {
    row.name: row for row in (OPENAI, GEMINI, ANTHROPIC, OPENROUTER, DEEPSEEK, AZURE, OLLAMA, MOCK)
}


_ADDRESS = re.compile(r"(https?://(?:[\w.-]+|\[[\da-f:.]+\])(?::\d{1,5})?)(/[^\s?#]*)?", re.I)
_AZURE_HOSTS = (".openai.azure.com", ".cognitiveservices.azure.com", ".services.ai.azure.com")


def is_address(base_url: str) -> bool:
    return bool(_origin(base_url))


def preset_at(base_url: str) -> Preset:
    """The row that an address belongs to, judged without contacting it."""
    origin = _origin(base_url)
    if origin.endswith(":11434"):
        return OLLAMA
    if origin.endswith(_AZURE_HOSTS) and base_url[len(origin) :] in ("", "/openai", "/openai/v1"):
        return AZURE
    hosted = (row for row in PRESETS.values() if row.key_variable and row.base_url)
    return next((row for row in hosted if _origin(row.base_url) == origin), COMPATIBLE)


def api_root(address: str) -> str:
    """The address that an API's routes follow, from one as a vendor's page shows it."""
    url = re.sub(r"/(chat/completions|responses|messages)$", "", address.strip().rstrip("/"))
    return f"{_origin(url)}/openai/v1" if preset_at(url) is AZURE else url


def _origin(base_url: str) -> str:
    address = _ADDRESS.fullmatch(base_url)
    return address[1].lower() if address else ""


if TYPE_CHECKING:
    from genai_prices.types import PriceCalculation

    from prefect_gitea.llm.endpoint import Endpoint

MOST_NAMES = 20


def context_size(endpoint: "Endpoint", name: str, preset: Preset) -> int:
    """The size that Ollama tells, or that genai-prices lists, or else the preset's."""
    if preset is OLLAMA:
        size = _ollama_context(endpoint, name)
    else:
        listed = _listed(name, preset, Usage())
        size = listed.model.context_window if listed else None
    return size or preset.context_tokens


def cost(name: str, preset: Preset, usage: Usage) -> float | None:
    """US dollars at list price. None on one's own server, and for a model that is not listed."""
    listed = _listed(name, preset, usage) if preset.vendor else None
    return float(listed.total_price) * max(usage.calls, 1) if listed else None


def cost_at(prices: str, usage: Usage) -> float:
    """US dollars at the user's own prices for a million tokens: IN,CACHED,OUT."""
    new, cached, output = map(float, prices.split(","))
    read = min(usage.cache_read_tokens, usage.input_tokens)
    return ((usage.input_tokens - read) * new + read * cached + usage.output_tokens * output) / 1e6


def offered_models(endpoint: "Endpoint", name: str, api: str) -> str:
    """A sentence that lists the endpoint's models, those most like `name` first. May be empty."""
    url, headers = f"{endpoint.url}/models", None
    if api == "messages":
        url = f"{endpoint.url.removesuffix('/v1')}/v1/models"
        headers = {"x-api-key": endpoint.key or "none", "anthropic-version": "2023-06-01"}
    rows = _rows(endpoint.lookup(url, headers=headers), "data") or []
    names = [str(row["id"]).removeprefix("models/")[:100] for row in rows if "id" in row]
    closest = difflib.get_close_matches(name, names, MOST_NAMES, cutoff=0)
    more = f" and {len(names) - len(closest)} more" if len(names) > len(closest) else ""
    return f"It offers {', '.join(closest)}{more}." if names else ""


def _listed(name: str, preset: Preset, usage: Usage) -> "PriceCalculation | None":
    import genai_prices

    # Some prices rise with the length of one prompt, so price the mean call and not the sum.
    calls = max(usage.calls, 1)
    read, written = usage.cache_read_tokens // calls, usage.cache_write_tokens // calls
    mean = genai_prices.Usage(
        input_tokens=max(round(usage.input_tokens / calls), read + written),
        output_tokens=round(usage.output_tokens / calls),
        cache_read_tokens=read,
        cache_write_tokens=written,
    )
    for reference, vendor in ((name, preset.vendor), (name.split("/")[-1], None)):
        with suppress(LookupError):
            return genai_prices.calc_price(mean, reference, provider_id=vendor)
    return None


def _ollama_context(endpoint: "Endpoint", name: str) -> int | None:
    """A model's context size, as Ollama tells it.

    Ollama picks the size when it loads a model, so only a loaded one tells it.
    """
    api = f"{endpoint.url.removesuffix('/v1')}/api"
    names = {name.lower(), f"{name.lower()}:latest"}
    for loaded in (False, True):
        if (running := _rows(endpoint.lookup(f"{api}/ps"), "models")) is None:
            return None
        for row in running:
            if str(row.get("name")).lower() in names:
                return size if type(size := row.get("context_length")) is int else None
        if not loaded:
            endpoint.lookup(f"{api}/generate", {"model": name, "stream": False})
    # A cloud model is never loaded, and has the size that it was trained for.
    match endpoint.lookup(f"{api}/show", {"model": name}):
        case {"model_info": dict(facts), **shown} if "remote_host" in shown or name.endswith(
            "cloud"
        ):
            sizes = (size for key, size in facts.items() if key.endswith(".context_length"))
            return next((size for size in sizes if type(size) is int), None)
    return None


def _rows(answer: Any, key: str) -> list[dict[str, Any]] | None:
    rows = answer.get(key) if isinstance(answer, dict) else None
    return [row for row in rows if isinstance(row, dict)] if isinstance(rows, list) else None
