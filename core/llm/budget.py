"""How much a model can take: its profile, and clipping text to a budget of tokens."""

from prefect_gitea.llm.messages import Model, estimate_tokens
from prefect_gitea.settings import ModelProfile

LARGEST_PROMPT = 40_000
LARGEST_CONVENTIONS = 20_000


def profile_of(model: Model) -> ModelProfile:
    """The model's `profile`. An adapter that has none is capable."""
    return "small" if getattr(model, "profile", None) == "small" else "capable"


def is_small(model: Model) -> bool:
    """True for a model that needs narrow choices."""
    return profile_of(model) == "small"


def prompt_budget(model: Model) -> int:
    """The tokens that a prompt may take. The rest is for the reply and a correction."""
    return min(model.context_tokens // 2, LARGEST_PROMPT)


def conventions_budget(model: Model) -> int:
    """The tokens that a repository's conventions may take, beside the rest of a prompt."""
    return min(model.context_tokens // (20 if is_small(model) else 5), LARGEST_CONVENTIONS)


def clip_tokens(text: str, tokens: int) -> str:
    if estimate_tokens(text) <= tokens:
        return text
    keep = len(text) * tokens // estimate_tokens(text)
    return f"{text[: keep * 2 // 3]}\n[… left out to fit …]\n{text[len(text) - keep // 3 :]}"


def clip_bytes(text: str, size: int) -> str:
    """The head and the tail of a text of more than `size` bytes."""
    data = text.encode(errors="replace")
    if len(data) > size:
        gap = f"\n[… {len(data) - size:,} bytes left out …]\n".encode()
        data = data[: size // 2] + gap + data[-(size // 2) :]
    return data.decode(errors="ignore")
