import pytest

from prefect_gitea.errors import BudgetError
from prefect_gitea.llm.messages import Message, Request, Usage
from prefect_gitea.llm.meter import Meter, MeteredModel, cost
from prefect_gitea.llm.openai import OpenAIModel


def test_no_call_is_made_once_the_limit_is_reached(model):
    model.respond = lambda _: "Hi"
    meter = Meter(200, Usage(input_tokens=90, cached_tokens=5000))
    metered = MeteredModel(OpenAIModel(model.url, "scripted"), meter)
    request = Request([Message(role="user", content="Hello")])
    metered.complete(request)
    with pytest.raises(BudgetError, match="--max-tokens-total"):
        metered.complete(request)
    assert (meter.total.spent, len(model.requests)) == (200, 1)


def test_the_cost_is_known_only_for_a_listed_model():
    usage = Usage(input_tokens=1_000_000, output_tokens=1_000_000, calls=100)
    assert cost("gpt-4o-mini", usage) == pytest.approx(0.15 + 0.60)
    assert cost("my-own-model", usage) is None
