import re

import pytest

from prefect_gitea.errors import BlockedError
from prefect_gitea.llm.messages import Message, Reply, Request, ToolCall
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from tests.support.gateway import gateway

OWN = "our-own-credential"
SOURCE = 'owner = "ann@acme.io"\npassword = "c0rrect-h0rse"\n'


class Parrot:
    """A user's own adapter. It says and writes back the last message, a character at a time."""

    name, context_tokens = "parrot", 8000

    def __init__(self, change=str):
        self.change = change
        self.seen = ""

    def complete(self, request):
        self.seen = repr(request.messages)
        text = self.change(request.messages[-1].content)
        call = ToolCall(id="1", name="write", arguments={"files": [{"content": text}], "n": 1})
        for character in text if request.on_text else ():
            request.on_text(character)
        if request.on_call:
            request.on_call(call)
        return Reply(text=text, tool_calls=(call,))


def screen(**flags):
    return Screen.of(Settings.load({"gitea_access_token": OWN, **flags}))


def user(text):
    return Message(role="user", content=text)


@pytest.mark.parametrize("guard", [(), ("never said",)])
def test_the_model_sees_placeholders_and_the_caller_sees_values(guard):
    parrot, chunks, calls, text = Parrot(), [], [], f"{SOURCE}ends in X"
    request = Request([user(text)], on_text=chunks.append, on_call=calls.append)
    reply = gateway(parrot, screen(deny_patterns=guard)).complete(request)
    assert "acme" not in parrot.seen and "h0rse" not in parrot.seen
    assert reply.text == "".join(chunks) == text
    assert list(reply.tool_calls) == calls
    assert (calls[0].arguments, calls[0].fault) == ({"files": [{"content": text}], "n": 1}, None)


def test_a_secret_stays_hidden_where_the_model_has_moved_it():
    call = ToolCall(id="1", name="bash", arguments={"command": "echo c0rrect-h0rse ann@acme.io"})
    history = [
        user(SOURCE),
        Message(role="assistant", tool_calls=(call,)),
        Message(role="tool", content=f"c0rrect-h0rse {OWN}", tool_call_id="1"),
    ]
    gateway(parrot := Parrot(), screen()).complete(Request(history))
    assert not re.search(f"h0rse|acme|{OWN}", parrot.seen)


@pytest.mark.parametrize(
    ("text", "change"),
    [
        (OWN, str),
        ("ann@acme.io", str.lower),
        ("ann@acme.io", lambda placeholder: placeholder[:-1]),
        ("ann@acme.io", lambda placeholder: placeholder[1:]),
        ("ann@acme.io", lambda placeholder: placeholder.replace("_", "\\_")),
        ("nothing", lambda _: "XREDACTED_EMAIL_00000000"),
    ],
)
def test_a_placeholder_that_cannot_be_restored_stops_the_call_every_time(text, change):
    model = gateway(Parrot(change), ours := screen())
    reply = model.complete(Request([user(text)]))
    assert OWN not in reply.text and ours.leftover(reply.text)
    again = model.complete(Request([user(reply.tool_calls[0].fault), user(text)]))
    assert "cannot be restored" in again.tool_calls[0].fault


def test_a_file_that_speaks_of_placeholders_can_be_edited():
    text = "Addresses become XREDACTED_EMAIL_12345678."
    reply = gateway(Parrot(), ours := screen()).complete(Request([user(text)]))
    assert (reply.text, ours.leftover(reply.text), reply.tool_calls[0].fault) == (text, None, None)


def test_nothing_of_a_blocked_reply_is_shown_or_run():
    passed = []
    request = Request([user("a forbidden word")], on_text=passed.append, on_call=passed.append)
    with pytest.raises(BlockedError, match="the model's reply"):
        gateway(Parrot(), screen(deny_patterns="forbidden")).complete(request)
    assert not passed
