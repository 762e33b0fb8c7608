import pytest
from hypothesis import given
from hypothesis import strategies as st

from prefect_gitea.gitea.commands import COMMANDS, command, mentions
from prefect_gitea.markdown import fenced


@pytest.mark.parametrize(
    "text",
    [
        "@bot",
        "Hi @Bot, look",
        "(@bot)",
        "Ask @bot.",
        "> quote\r\n\r\n@bot so?",
        "```\nx\n```\n@bot",
        "` @bot",
    ],
)
def test_a_mention_is_found(text):
    assert mentions(text, "bot")


@pytest.mark.parametrize(
    "text",
    [
        "@bots",
        "@bot-2",
        "@bot.x",
        "me@bot",
        "@bot/team",
        "`a @bot`",
        "> @bot fix",
        "<!-- @bot -->",
        "~~~\n@bot",
    ],
)
def test_talk_about_the_bot_or_to_another_is_no_mention(text):
    assert not mentions(text, "bot")


@given(st.lists(st.sampled_from(["@bot", " ", "\n", "`", "```", "~~~", "x"])).map("".join))
def test_nothing_in_a_fence_is_a_mention(text):
    assert not mentions(fenced(text), "bot")


@pytest.mark.parametrize(
    ("text", "meant"),
    [
        ("Please STOP, @bot!", "stop"),
        ("\ufeff@bot\r\n\r\nabort.", "stop"),
        ("> the plan\n\n@bot go ahead", "go_ahead"),
        ("@bot please merge release/1.x", "merge_base"),
        ("@bot review, nits too", "review_nits"),
        ("@bot thanks!", "thanks"),
    ],
)
def test_a_command_may_have_a_please_and_punctuation(text, meant):
    assert command(text, "bot", "release/1.x") == meant


@pytest.mark.parametrize(
    "text",
    [
        "",
        "wait, stop",
        "merge it",
        "merge develop",
        "no need to merge main",
        "cancel.go panics",
        "review my fix",
        "yes",
        "do not approve",
        "approve 👎",
        "~~approve~~",
    ],
)
def test_any_other_text_is_a_sentence(text):
    assert command(f"@bot {text}", "bot", "main") is None


@given(st.sampled_from(sorted(sum(COMMANDS.values(), ()))), st.sampled_from(["not", "x", "1", "é"]))
def test_one_more_word_makes_a_command_a_sentence(phrase, word):
    phrase = phrase.format(base="main")
    assert command(f"@bot {phrase}", "bot", "main")
    assert not command(f"@bot {phrase} {word}", "bot", "main")
    assert not command(f"{word} @bot {phrase}", "bot", "main")


def test_an_issue_has_no_command_of_a_pull_request():
    assert [command(f"@bot {text}", "bot") for text in ("review", "fix it")] == [None, None]
