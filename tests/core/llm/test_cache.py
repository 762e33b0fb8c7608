from concurrent.futures import ThreadPoolExecutor

import pytest

from prefect_gitea.errors import RejectedError
from prefect_gitea.llm.adapter import EndpointModel
from prefect_gitea.llm.cache import ReplyCache
from prefect_gitea.llm.messages import Message, Reply, Request
from tests.support.gateway import gateway
from tests.support.model import Said, ScriptedModel, call


def request(text="Hello", **fields):
    return Request([Message(role="user", content=text)], **fields)


def cached(model, folder, name="scripted", read=True, **options):
    return gateway(EndpointModel(model.url, name, **options), cache=ReplyCache(folder, 1, not read))


def test_a_later_run_gets_the_reply_for_free_and_its_listeners_hear_it(model, tmp_path):
    model.script(Said("Looking", [call("ls")]))
    first, heard = cached(model, tmp_path).complete(request()), []
    again = cached(model, tmp_path).complete(request(on_text=heard.append, on_call=heard.append))
    assert heard == ["Looking", *first.tool_calls]
    assert (again.usage.cached_tokens, again.usage.spent, again.usage.calls) == (110, 0, 0)


def test_the_key_covers_endpoint_model_messages_and_options(model, tmp_path):
    with ScriptedModel() as other:
        model.respond = other.respond = lambda _: "Hi"
        cached(model, tmp_path).complete(request())
        replies = [
            cached(other, tmp_path).complete(request()),
            cached(model, tmp_path, name="other").complete(request()),
            cached(model, tmp_path, temperature=1).complete(request()),
            cached(model, tmp_path).complete(request("Bye")),
            cached(model, tmp_path).complete(request(schema={"type": "object"})),
        ]
    assert [reply.usage.calls for reply in replies] == [1] * 5


def test_without_reading_the_new_reply_replaces_the_old(model, tmp_path):
    model.script("old", "new")
    texts = [cached(model, tmp_path, read=r).complete(request()).text for r in (True, False, True)]
    assert texts == ["old", "new", "new"]


def test_a_forgotten_or_truncated_reply_is_not_served_again(model, tmp_path):
    model.script("wrong", Said("cut", finish="length"), "right")
    cache = ReplyCache(tmp_path, 1)
    with pytest.raises(RejectedError), cache.on_trial():
        cache.get(cached(model, tmp_path).complete(request()).cache_key)
        raise RejectedError
    assert [cached(model, tmp_path).complete(request()).text for _ in "12"] == ["cut", "right"]


@pytest.mark.parametrize("damage", [b"", b'{"text": "ol', b"{}", b"\xff\0"])
def test_a_damaged_file_is_a_miss(tmp_path, damage):
    cache = ReplyCache(tmp_path, 1)
    cache.put("key", Reply(text="old"))
    next(tmp_path.rglob("*.json")).write_bytes(damage)
    assert cache.get("key") is None


def test_a_cache_that_cannot_be_written_costs_only_its_savings(model, tmp_path):
    (tmp_path / "file").touch()
    model.script("Hi")
    assert cached(model, tmp_path / "file").complete(request()).text == "Hi"


def test_the_cache_stays_within_its_limit_and_keeps_the_newest(tmp_path):
    cache = ReplyCache(tmp_path, 0.1)
    for number in range(100):
        cache.put(str(number), Reply(text="x" * 3000))
    assert sum(file.stat().st_size for file in tmp_path.rglob("*.json")) <= 100_000
    assert cache.get("99") and not cache.get("0")


def test_concurrent_runs_only_ever_read_whole_replies(tmp_path):
    def write_and_read(number):
        cache = ReplyCache(tmp_path, 10)
        cache.put("key", Reply(text=str(number % 10) * 50_000))
        return cache.get("key").text

    with ThreadPoolExecutor(8) as pool:
        for text in pool.map(write_and_read, range(64)):
            assert text == text[0] * 50_000
