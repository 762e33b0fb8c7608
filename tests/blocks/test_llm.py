import uuid

import pytest

from prefect_gitea import LLM, GiteaCredentials, GiteaRepository, Message, Request, Usage
from prefect_gitea.errors import ModelError, UsageError
from prefect_gitea.llm.budget import is_small
from prefect_gitea.llm.presets import (
    ANTHROPIC,
    COMPATIBLE,
    GEMINI,
    OLLAMA,
    OPENAI,
    OPENROUTER,
    PRESETS,
    cost,
    cost_at,
)
from prefect_gitea.settings import Settings
from tests.support.gateway import gateway

OWN = "http://127.0.0.1:8000/v1"
KEYS = {f"{name}_API_KEY": name for name in ("OPENAI", "GEMINI", "ANTHROPIC", "OPENROUTER")}


def resolved(name="default", **flags):
    return LLM.resolve(Settings.load(flags), name)


def ask(client, text="Hello"):
    return client.complete(Request([Message(role="user", content=text)]))


def test_the_environment_suffices_without_a_prefect_server(model, monkeypatch):
    monkeypatch.setenv("LLM_API_KEY", "the-key\n")
    model.script("Hi")
    assert ask(resolved().get_client()).text == "Hi"
    assert model.requests[0].headers["authorization"] == "Bearer the-key"


@pytest.mark.parametrize(
    ("flags", "url", "keys"),
    [
        ({"executor": "openai"}, OPENAI.base_url, ["OPENAI"]),
        ({"executor": "gemini"}, GEMINI.base_url, ["GEMINI"]),
        ({"executor": "anthropic"}, ANTHROPIC.base_url, ["ANTHROPIC"]),
        ({"executor": "openrouter"}, OPENROUTER.base_url, ["OPENROUTER"]),
        ({"executor": "ollama"}, OLLAMA.base_url, []),
        ({"base_url": f"{GEMINI.base_url}/"}, GEMINI.base_url, ["GEMINI"]),
        ({"base_url": OWN}, OWN, ["OPENAI"]),
        ({"base_url": OWN, "api_keys": {"GEMINI_API_KEY": "GEMINI"}}, OWN, []),
        ({"api_keys": {"GEMINI_API_KEY": "GEMINI"}}, GEMINI.base_url, ["GEMINI"]),
    ],
)
def test_each_endpoint_gets_only_its_own_key(flags, url, keys):
    block = resolved(**{"model": "m", "api_keys": KEYS} | flags)
    assert (block.url, block.secrets()) == (url, keys)


def test_a_vendors_key_does_not_follow_openai_base_url(model):
    assert resolved(executor="gemini", api_keys=KEYS).url == GEMINI.base_url


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ({}, "Set OPENAI_BASE_URL and OPENAI_MODEL"),
        ({"model": "m", "api_keys": {"LLM_API_KEY": "k"}}, "No model is configured"),
        ({"base_url": OWN}, "Set OPENAI_MODEL"),
        ({"executor": "gemini", "api_keys": {"OPENAI_API_KEY": "k"}}, "Set GEMINI_API_KEY"),
        ({"executor": "mock"}, "--mock-replies"),
        ({"base_url": "localhost:8000", "model": "m"}, "must look like http://"),
        ({"base_url": OWN, "model": "m", "api_keys": {"LLM_API_KEY": "a\nb"}}, "key holds"),
        ({"name": "absent"}, "no LLM block named absent"),
    ],
)
def test_what_is_missing_or_wrong_is_named(prefect, flags, message):
    with pytest.raises(UsageError, match=message):
        resolved(**flags)


def test_a_block_that_is_asked_for_by_name_beats_the_environment(prefect, model):
    name = f"llm-{uuid.uuid4().hex}"
    LLM(base_url=OWN, model="big", api_key="saved-key").save(name)
    block = resolved(name)
    assert (block.url, block.model_name, block.secrets()) == (OWN, "big", ["saved-key"])


def test_a_name_is_a_block_or_else_a_model_at_the_configured_endpoint(prefect):
    name, elsewhere = f"llm-{uuid.uuid4().hex}", "http://127.0.0.1:8001/v1"
    LLM(base_url=elsewhere, model="big", prices="5,1,25").save(name)
    flags = {"base_url": OWN, "model": "cheap", "prices": "1,0,2", "model_profile": "small"}
    settings = Settings.load(flags | {"api_keys": {"LLM_API_KEY": "k"}})

    def found(*names):
        block = LLM.named(settings, *names)
        return block.url, block.model_name, block.secrets(), block.prices, block.model_profile

    assert found(name) == (elsewhere, "big", [], "5,1,25", "capable")
    assert found(None) == found("cheap") == (OWN, "cheap", ["k"], "1,0,2", "small")
    assert found("absent") == (OWN, "absent", ["k"], None, "capable")
    assert found("acme/Big-4.1:free", name) == (elsewhere, "acme/Big-4.1:free", [], None, "capable")
    assert LLM.named(Settings.load({"base_url": OWN}), "only").model_name == "only"
    with pytest.raises(UsageError, match=r"no LLM block named absent\. No model is configured"):
        LLM.named(Settings.load(), "absent")


@pytest.mark.parametrize("prices", ["3,0.3,15", " $3.0, $0.30, $15 ", [3, 0.3, 15]])
def test_ones_own_prices_give_a_private_server_a_cost(model, prices):
    model.script("Hi")
    usage = ask(resolved(prices=prices).get_client()).usage
    assert usage.cost == pytest.approx((3 * usage.input_tokens + 15 * usage.output_tokens) / 1e6)
    cached = Usage(input_tokens=3_000_000, cache_read_tokens=2_000_000, output_tokens=1_000_000)
    assert cost_at(LLM(prices=prices).prices, cached) == pytest.approx(3 + 0.6 + 15)


@pytest.mark.parametrize("prices", ["3", "3,15", "1,2,3,4", "a,b,c", "1,-1,1", "nan,1,inf", 3])
def test_wrong_prices_are_refused(prices):
    with pytest.raises(UsageError, match="IN,CACHED,OUT"):
        Settings.load({"prices": prices})


def test_the_default_block_fills_in_but_its_key_stays_with_its_address(prefect):
    LLM(base_url=OWN, model="saved", api_key="saved-key").save("default")
    try:
        filled = resolved(api_keys=KEYS, context_tokens=2048)
        renamed = resolved(model="other")
        moved = resolved(base_url="http://127.0.0.1:8001/v1", model="other")
    finally:
        LLM.delete("default")
    assert (filled.url, filled.secrets(), filled.context_tokens) == (OWN, ["saved-key"], 2048)
    assert (renamed.model_name, renamed.secrets()) == ("other", ["saved-key"])
    assert moved.secrets() == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_the_mock_replays_a_file_until_it_is_used_up(tmp_path, encoding):
    lines = ["- {when: gcd, reply: naïve}", "", "- {tool: ls}", "- {command: make}"]
    (file := tmp_path / "replies.yaml").write_text("\r\n".join(lines), encoding=encoding)
    client = resolved(executor="mock", mock_replies=file).get_client()
    assert ask(client).tool_calls[0].name == "ls"
    assert ask(client, "Fix gcd").text == "naïve"
    assert ask(client).text == '{"command": "make"}'
    with pytest.raises(ModelError, match="no reply left"):
        ask(client)


@pytest.mark.parametrize("text", ["", "a: b", "- [", "- 3", "- tool: ls."])
def test_a_wrong_file_of_replies_is_named(tmp_path, text):
    (file := tmp_path / "replies.yaml").write_text(text)
    with pytest.raises(UsageError, match=r"Cannot read the replies in .*replies\.yaml"):
        resolved(executor="mock", mock_replies=file).get_client()


@pytest.mark.parametrize(
    ("flags", "url", "api"),
    [
        ({"executor": "openai"}, OPENAI.base_url, "responses"),
        ({"executor": "openai", "api": "Chat"}, OPENAI.base_url, "chat"),
        ({"base_url": f"{ANTHROPIC.base_url}/messages"}, ANTHROPIC.base_url, "messages"),
        ({"executor": "anthropic", "base_url": OWN}, OWN, "chat"),
        ({"executor": "deepseek"}, "https://api.deepseek.com/v1", "chat"),
        ({"executor": "azure"}, "https://acme.openai.azure.com/openai/v1", "responses"),
        ({"base_url": OWN, "model": "m", "api": "messages"}, OWN, "messages"),
    ],
)
def test_a_vendors_own_address_gets_its_best_api(flags, url, api, monkeypatch):
    monkeypatch.setenv("AZURE_OPENAI_ENDPOINT", "https://acme.openai.azure.com/")
    block = resolved(api_keys={"LLM_API_KEY": "k"}, **flags)
    assert (block.url, block.get_client().api) == (url, api)


def test_a_model_is_small_only_by_declaration_and_also_as_a_flow_gets_it(model):
    def small(**flags):
        used = gateway(resolved(**flags).get_client())
        return is_small(used)

    assert (small(context_tokens=2048), small(model_profile="small")) == (False, True)


def test_cached_tokens_have_their_own_price_and_ones_own_server_has_none():
    usage = Usage(
        input_tokens=3_000_000,
        cache_read_tokens=1_000_000,
        cache_write_tokens=1_000_000,
        output_tokens=1_000_000,
        calls=100,
    )
    name = "claude-haiku-4-5"
    assert cost(name, ANTHROPIC, usage) == pytest.approx(1 + 0.1 + 1.25 + 5)
    assert cost(name, COMPATIBLE, usage) is None
    assert cost("unlisted", ANTHROPIC, usage) is None


@pytest.mark.parametrize("executor", ["openai", "anthropic", "gemini", "deepseek", "azure"])
def test_each_default_model_is_in_the_price_list(executor):
    preset = PRESETS[executor]
    assert cost(preset.model, preset, Usage(input_tokens=1000, calls=1)) > 0


@pytest.mark.parametrize("block", [LLM, GiteaCredentials, GiteaRepository])
def test_the_snippet_on_a_blocks_page_loads_that_block(block):
    snippet = block.get_code_example()  # The UI puts the block's name in.
    assert f'{block.__name__}.load("BLOCK_NAME")' in snippet and ".save(" not in snippet
