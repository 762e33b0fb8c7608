from types import SimpleNamespace

import httpx
import pytest

from prefect_gitea import LLM, Extensions
from prefect_gitea.agent.services import Services
from prefect_gitea.errors import BudgetError, ModelError
from prefect_gitea.frontend import Frontend
from prefect_gitea.llm import presets
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.messages import Message, Reply, Request, Usage
from prefect_gitea.llm.meter import Meter
from prefect_gitea.runs.journal import Journal
from prefect_gitea.settings import Settings
from tests.support.context import services_for
from tests.support.gateway import gateway
from tests.support.model import USAGE, Chunks, delta

HELLO = Request([Message(role="user", content="Hello")])
TOOLS = [{"type": "function", "function": {"name": "read", "parameters": {"type": "object"}}}]
BIG, CHEAP = "claude-opus-4-5", "claude-haiku-4-5"


def test_no_call_is_made_once_the_limit_is_reached(model):
    model.respond = lambda _: "Hi"
    meter = Meter(200, Usage(input_tokens=90, cached_tokens=5000))
    metered = gateway(EndpointModel(model.url, "scripted"), meter=meter)
    metered.complete(HELLO)
    with pytest.raises(BudgetError, match="--max-tokens-total"):
        metered.complete(HELLO)
    assert (meter.total.spent, len(model.requests)) == (200, 1)


def test_by_default_a_run_stops_at_ten_million_tokens(model):
    counts = {"prompt_tokens": 4_999_999, "completion_tokens": 1}
    model.respond = lambda _: Chunks([delta("stop", content="Hi"), {"usage": counts}])
    used = services_for(no_cache=True).model()
    with pytest.raises(BudgetError, match="its limit is 10,000,000"):
        for _ in range(3):
            used.complete(HELLO)
    assert len(model.requests) == 2


def test_an_adapter_that_counts_nothing_does_not_escape_the_limit():
    adapter = SimpleNamespace(name="ours", complete=lambda _: Reply(text="word " * 100))
    metered = gateway(adapter, meter=Meter(100))
    metered.complete(HELLO)
    with pytest.raises(BudgetError):
        metered.complete(HELLO)


def two_models(model):
    def block(name):
        return LLM(executor="anthropic", base_url=model.url, api="chat", model=name or CHEAP)

    return Services(Settings.load(), Frontend(), None, block)


def test_a_result_names_each_model_that_was_called_with_its_cost_also_after_a_resume(model):
    model.respond, stored = lambda _: "Hi", []
    services, journal = two_models(model), Journal([], lambda _, entry: stored.append(entry))
    big, cheap = services.model(BIG), services.model()
    journal.complete(big, HELLO, "plan/0")
    assert services.result().model == BIG
    journal.complete(cheap, HELLO, "edit/0")

    resumed = two_models(model)
    resumed.meter.spend(Journal(stored, print).usage())
    for result in (services.result(), resumed.result()):
        costs = {each.model: each.cost for each in result.models}
        assert costs == pytest.approx({BIG: 750e-6, CHEAP: 150e-6})
        assert (result.model, result.cost) == (f"{BIG}, {CHEAP}", pytest.approx(900e-6))


def test_a_cost_that_is_known_only_in_part_is_not_given_as_the_whole():
    one = Usage(input_tokens=1, calls=1)
    priced = one.of_model("a", 0.5)
    assert [(priced + other).cost for other in (priced, one.of_model("b"), one)] == [1, None, None]


@pytest.mark.parametrize("name", ["openrouter/auto", "~anthropic/claude-haiku-latest", "@preset/x"])
@pytest.mark.parametrize(("charged", "cost"), [({"cost": 0.25}, 0.25), ({}, 150e-6)])
def test_claude_behind_a_router_or_an_alias_gets_cache_marks_and_a_cost(model, name, charged, cost):
    answerer = "anthropic/claude-haiku-4.5"
    last = {"model": answerer, "usage": USAGE | charged}
    model.script(Chunks([delta("stop", content="Hi"), last]))
    adapter = EndpointModel(model.url, name, preset=presets.OPENROUTER)
    [used] = adapter.complete(Request(HELLO.messages, TOOLS)).usage.models
    assert model.requests[0].body["cache_control"] == {"type": "ephemeral"}
    assert (used.model, used.cost) == (answerer, pytest.approx(cost))


def test_a_gateways_alias_gets_cache_marks_once_claude_has_answered(model):
    model.respond = lambda _: Chunks([delta("stop", content="Hi") | {"model": CHEAP}])
    adapter = EndpointModel(model.url, "smart")
    for _ in range(2):
        adapter.complete(Request(HELLO.messages, TOOLS))
    assert ["cache_control" in request.body for request in model.requests] == [False, True]


@pytest.mark.parametrize(
    ("error", "passing"), [(httpx.ConnectError("refused"), True), (KeyError("text"), False)]
)
def test_an_error_in_the_users_adapter_names_that_adapter(error, passing):
    class InHouse:
        name, context_tokens = "ours", 8000

        def complete(self, request):
            raise error

    with (
        Extensions(model=InHouse()).active(),
        pytest.raises(ModelError, match=r"adapter InHouse \(ours\) failed: \w+Error") as raised,
    ):
        services_for().model().complete(HELLO)
    assert raised.value.passing == passing
