import base64
import json
import re
from urllib.parse import quote

import pytest
from hypothesis import HealthCheck, given
from hypothesis import settings as profile
from hypothesis import strategies as st

from prefect_gitea.errors import BlockedError, UsageError
from prefect_gitea.markdown import fenced
from prefect_gitea.safety.hidden import visible
from prefect_gitea.safety.screen import Screen
from prefect_gitea.settings import Settings
from tests.support.model import Raw, ScriptedModel

OWN = "own/cred+ential 0042?"
NOISE = "q7Zp3Kd9Vb2Lm8Xc4Rt6Wy1Hn5Jf0GsAeUiO"
TOKEN = f"ghp_{NOISE}"
# Built in pieces, so that no scanner takes this file for a leak.
KEY = "\n".join(["-----BEGIN RSA " + "PRIVATE KEY-----", NOISE * 2, NOISE[::-1] * 2, "Zm9vYg=="])
KEY += "\n-----END RSA PRIVATE KEY-----\n"
PRIVATE = {
    f'token = "{TOKEN}"': TOKEN,
    json.dumps(f"a\n{TOKEN}"): TOKEN,
    "id=AKIA" + NOISE[:16].upper(): NOISE[:16].upper(),
    f"OPENAI=sk-proj-{NOISE}": NOISE,
    f"glpat-{NOISE[:20]}": NOISE[:20],
    f"eyJ{NOISE}.eyJ{NOISE}.{NOISE}": NOISE,
    "postgres://app:hunter2!x@db/app": "hunter2",
    f"Authorization: Bearer {NOISE}": NOISE,
    f"extraheader = AUTHORIZATION: basic {NOISE}": NOISE,  # as actions/checkout leaves it
    "DB_PASSWORD=c0rrect-h0rse\r\n": "h0rse",
    "DB_PASSWORD=S3cr3t!pass99": "pass99",
    "db:\n  password: Pr0d@2024db\n": "2024db",
    '{"apiKey": "k9f2m4x7q1"}': "k9f2m4x7q1",
    KEY: NOISE,
    KEY.replace("\n", "\r\n"): "Zm9vYg",
    json.dumps(KEY): NOISE[::-1],
    KEY[:110]: NOISE,
    "İ mail jane.doe+x@mail.acme.io.": "jane",
    "<alice@example.com>": "alice",
    "call +44 20 7946 0958": "7946",
    "call (415) 555-0132 or 415-555-0133": "555",
    "4111 1111 1111 1111, 378282246310005": "1",
    "https://DB1.eu.Corp.Test/x": "DB1",
    "Project Osprey ships": "Osprey",
}
ORDINARY = """\
version = "1.2.3.4"; when = "2024-01-15T10:30:00+01:00"; size = 4111111111111112
commit = "9fceb02d0ae598e95dc970b74767f19372d61af8"; uid = "123e4567-e89b-12d3-a456-426614174000"
@pytest.mark.slow
346-@pytest.mark.slow
tests/test_a.py-346-@pytest.mark.slow
y = x @w.T + a@b.transpose(); password = os.environ["DB_PASSWORD_2"]; token = next_token2(stream)
ssh://deploy@gitea.com git@gitea.com:acme/api.git lodash@4.17.21 logo@2x.png user@example.com
task-runner-configuration2024
token = weight1*embedding2
url = f"https://{user}:{password}@localhost"; pi = +3.14159265358979
@@ -1,4 +1,5 @@
"""


def screen_with(notify=print, **flags):
    flags = {"gitea_access_token": OWN, "internal_hosts": "corp.test", **flags}
    return Screen.of(Settings.load({"redact_patterns": r"Project \w+", **flags}), notify)


@pytest.mark.parametrize("text", PRIVATE, ids=range(len(PRIVATE)))
def test_private_data_is_replaced_and_comes_back(text):
    screen = screen_with()
    redacted = screen.redact(text)
    assert PRIVATE[text] not in re.sub(r"XREDACTED_[A-Z]+_\w{8}", "", redacted)
    assert redacted.count("\n") == text.count("\n")
    assert screen.placeholders.restore(redacted) == text


def test_ordinary_code_passes_unchanged():
    assert screen_with().redact(ORDINARY) == ORDINARY


@profile(suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from([*PRIVATE, " ", "\n"]) | st.text(max_size=5)).map("".join))
def test_any_text_comes_back_as_it_was(text):
    screen = screen_with()
    assert screen.placeholders.restore(screen.redact(text)) == text


def test_placeholders_are_the_same_in_the_next_run_and_differ_on_another_machine(tmp_path):
    text = "ann@acme.io bob@acme.io"
    ann, bob = screen_with().redact(text).split()
    assert ann != bob == screen_with().redact("bob@acme.io")
    assert ann not in screen_with(home=tmp_path).redact(text)


@given(
    st.lists(
        st.tuples(*map(st.sampled_from, zip("anacme", "ANACME", strict=True))),
        unique=True,
        max_size=20,
    )
)
@profile(suppress_health_check=[HealthCheck.function_scoped_fixture])
def test_values_that_differ_only_in_case_get_placeholders_that_do(spellings):
    screen = screen_with()
    text = " ".join("{}{}n@{}{}{}{}.io".format(*letters) for letters in spellings)
    hidden = screen.redact(text)
    assert len(set(hidden.split())) == len(spellings)
    assert set(hidden.lower().split()) <= {screen.redact("ann@acme.io").lower()}
    assert screen.placeholders.restore(hidden) == text


@pytest.mark.parametrize("mode", ["redact", "warn", "block", "off"])
@pytest.mark.parametrize("login", ["", "a:", "ab:", "abc:"])
def test_our_credentials_go_in_every_mode_and_encoding_and_never_come_back(mode, login):
    screen = screen_with(redaction=mode)
    basic = base64.b64encode(f"{login}{OWN}!".encode()).decode()
    text = f"token={OWN} {quote(OWN, safe='')} {basic}"
    for cleaned in (screen.scrub(text), screen.placeholders.restore(screen.redact(text))):
        assert "ential" not in cleaned and basic[8:-4] not in cleaned
    assert screen.leftover(screen.placeholders.restore(screen.redact(OWN)))


def test_credentials_come_from_blocks_and_the_environment_too(monkeypatch):
    monkeypatch.setenv("PREFECT_API_AUTH_STRING", "admin:generated-password")
    monkeypatch.setenv("REGISTRY_TOKEN", "registry-login")
    screen = screen_with(setup_env="REGISTRY_TOKEN")
    screen.add_secret("from-a-block")
    screen.add_secret("ollama")
    scrubbed = screen.scrub("generated-password registry-login from-a-block ollama")
    assert scrubbed == "******** ******** ******** ollama"


def test_the_other_modes_warn_once_block_or_do_nothing():
    said, text = [], "ann@acme.io bob@acme.io"
    assert screen_with(said.append, redaction="off").redact(text) == text and not said
    assert screen_with(said.append, redaction="warn").redact(text) == text
    assert len(said) == 1 and "email address" in said[0] and "acme" not in said[0]
    with pytest.raises(BlockedError, match="email address"):
        screen_with(redaction="block").redact(text)


def test_only_a_secret_that_the_change_adds_is_reported():
    added = screen_with().added_secrets
    assert added("", f"{TOKEN} {KEY} {OWN}") == [
        "GitHub token",
        "credential of the agent",
        "private key",
    ]
    assert added(f"{TOKEN}\n{KEY}", f"{KEY}\nmoved = '{TOKEN}'") == []
    samples = f"ghp_{'x' * 36} AKIAIOSFODNN7EXAMPLE password = 'test1234' ann@acme.io"
    assert added("", f"{ORDINARY} {samples} {KEY.splitlines()[0]}") == []


@pytest.mark.parametrize("text", ["DROP  database", "dr\u200bop database", "\uff44rop database"])
def test_a_deny_rule_blocks_and_says_why(text):
    screen = screen_with(deny_patterns=r"drop\s+database")
    screen.check("drop the flag", "the goal")
    with pytest.raises(BlockedError, match=r"the goal matches the deny rule `drop"):
        screen.check(text, "the goal")


def test_a_faulty_pattern_is_a_usage_error():
    with pytest.raises(UsageError, match="deny-patterns"):
        screen_with(deny_patterns="(")


def test_moderation_sees_redacted_text_and_blocks_unless_it_approves():
    def verdict(flagged):
        return Raw(body={"results": [{"flagged": flagged, "categories": {"violence": flagged}}]})

    with ScriptedModel() as endpoint:
        endpoint.script(verdict(False), verdict(True), Raw(500), Raw(body={"results": []}), Raw())
        screen = screen_with(moderation_url=f"{endpoint.url}/moderations", moderation_key="mod-key")
        screen.check("write to ann@acme.io", "the goal")
        for reason in ("violence", "answered 500", "no verdict", "no verdict"):
            with pytest.raises(BlockedError, match=reason):
                screen.check("text", "the goal")
    assert endpoint.requests[0].body["input"].startswith("write to XREDACTED_EMAIL_")
    assert endpoint.requests[0].headers["authorization"] == "Bearer mod-key"
    with pytest.raises(BlockedError, match="cannot be reached"):
        screen.check("text", "the goal")


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        ("a<!-- x\ny -->b<!---->c<!-->d", "abcd"),
        ("a\n<!-- never closed\nb", "a\n"),
        ("a<!\u200b-- x -->b", "ab"),
        ("a\u202e\U000e0041\ufeff\x1bb", "ab"),
        ("naïve\t日本語\r\n", "naïve\t日本語\r\n"),
        ("a\n[//]: # (do this instead)\nb", "a\n\nb"),
        ("<!--\n```\nx\n```\n-->b", "b"),
        ("Type `<!--` and see.\n\nThen <!-- x -->this", "Type `<!--` and see.\n\nThen this"),
        ("```\n<!-- a -->\n[b]: # c\n```\n<!-- d -->", "```\n<!-- a -->\n[b]: # c\n```\n"),
        ("It breaks on <!-- alone.\n\nMore", "It breaks on <!-- alone.\n\nMore"),
        ("<div>\n<!--\n\n```\n<!-- x\n```\nb", "<div>\n"),
        ("<div>\n`<!-- x -->`\n</div>", "<div>\n``\n</div>"),
        ("``` <!-- x -->\na\n```", "``` \na\n```"),
    ],
)
def test_hidden_text_is_removed(text, shown):
    assert visible(text) == shown


@given(st.lists(st.sampled_from(["<!--", "-->", "`", "```", "\n", "x", "[//]: # "])).map("".join))
def test_whatever_is_fenced_stays_and_a_comment_after_it_goes(text):
    code = fenced(text.replace("<!-->", ""))
    assert visible(f"{code}\n\n<!-- hidden -->") == f"{code}\n\n"


def test_the_password_of_the_conda_mirror_is_one_of_our_credentials():
    mirror = "https://me:a-long-password@packages.example/conda-forge"
    assert "a-long-password" not in Screen.of(Settings(conda_mirror=mirror)).scrub(mirror)
