"""Counting a run's tokens, and stopping at its limit."""

import threading

from prefect_gitea.errors import BudgetError
from prefect_gitea.llm.messages import Model, Reply, Request, Usage


class Meter:
    def __init__(self, limit: int | None = None, already: Usage | None = None) -> None:
        self.limit = limit
        self.total = already or Usage()
        self._lock = threading.Lock()

    def add(self, usage: Usage) -> None:
        with self._lock:
            self.total += usage

    def check(self) -> None:
        if self.limit is not None and self.total.spent >= self.limit:
            raise BudgetError(
                f"The run has used {self.total.spent:,} tokens, and its limit is {self.limit:,}. "
                "Raise --max-tokens-total to go on."
            )


class MeteredModel:
    def __init__(self, model: Model, meter: Meter) -> None:
        self.name = model.name
        self.context_tokens = model.context_tokens
        self.identity = getattr(model, "identity", None)
        self._model = model
        self._meter = meter

    def complete(self, request: Request) -> Reply:
        self._meter.check()
        reply = self._model.complete(request)
        self._meter.add(reply.usage)
        return reply


def cost(model_name: str, usage: Usage) -> float | None:
    """US dollars at list price, from the table that genai-prices ships. None if it has no row."""
    import genai_prices

    # Some prices rise with the length of one prompt, so price the mean call and not the sum.
    calls = max(usage.calls, 1)
    mean = genai_prices.Usage(
        input_tokens=round(usage.input_tokens / calls),
        output_tokens=round(usage.output_tokens / calls),
    )
    try:
        return float(genai_prices.calc_price(mean, model_name.split("/")[-1]).total_price) * calls
    except LookupError:
        return None
