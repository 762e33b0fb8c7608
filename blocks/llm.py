"""The block that names a model and its endpoint."""

import os
import re
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from prefect.blocks.core import Block
from pydantic import Field, SecretStr

from prefect_gitea.blocks.credentials import LOGO
from prefect_gitea.blocks.saved import DEFAULT, DefaultBlock, load_saved
from prefect_gitea.errors import UsageError
from prefect_gitea.frontend import Frontend, wording
from prefect_gitea.llm.presets import (
    AZURE,
    MOCK,
    OLLAMA,
    OPENAI,
    PRESETS,
    Preset,
    api_root,
    is_address,
    preset_at,
)
from prefect_gitea.option_types import Prices
from prefect_gitea.settings import Api, Executor, ModelProfile, ReasoningEffort, Settings

if TYPE_CHECKING:
    from prefect_gitea.llm.messages import Model

NO_MODEL = (
    "No model is configured. Set OPENAI_BASE_URL and OPENAI_MODEL (and OPENAI_API_KEY if the "
    "endpoint needs one), or choose a preset with -e, or save an LLM block named default."
)
NO_BLOCK = "No model is configured. Save an LLM block named default."
TUNING = {
    "api",
    "context_tokens",
    "mock_replies",
    "model_profile",
    "prices",
    "reasoning_effort",
    "reply_tokens",
    "temperature",
}
"""The options that are fields of the block under the same name."""
OPTIONS = {name: name for name in ("executor", "base_url", "model", *sorted(TUNING))}
OPTIONS |= {"api_key": "api_keys", "timeout": "model_timeout"}
"""For each field of the block, the name of its option."""
_BLOCK_NAME = re.compile(r"[a-z0-9-]+")
"""What Prefect allows."""


class NoModelError(UsageError):
    """Neither the options nor a block name an endpoint."""


class LLM(Block):
    """A language model behind chat completions, OpenAI's Responses or Anthropic's Messages.

    Example:
        ```python
        from prefect_gitea import LLM, solve

        print(LLM.load("BLOCK_NAME").model_name)
        solve("Update the dependencies", repo="acme/api", llm="BLOCK_NAME")
        ```
    """

    _block_type_name = "Gitea Agent LLM"
    _block_type_slug = "gitea-agent-llm"
    _logo_url = LOGO

    executor: Executor | None = Field(
        default=None, description="A preset that supplies the address and a default model."
    )
    base_url: str | None = Field(
        default=None, title="Base URL", description="The endpoint's address, often ending in /v1."
    )
    model: str | None = Field(default=None, description="The model's name at the endpoint.")
    api_key: SecretStr | None = Field(
        default=None, title="API key", description="Sent to this endpoint only."
    )
    context_tokens: int | None = Field(
        default=None, ge=1024, description="The model's context size. Prompts are fitted to it."
    )
    reply_tokens: int | None = Field(default=None, ge=1, description="The longest reply.")
    temperature: float | None = Field(default=None, ge=0, description="Sent only when set.")
    timeout: float = Field(
        default=300, gt=0, description="The longest wait for a token, in seconds."
    )
    mock_replies: str | None = Field(default=None, description="The file that `mock` replays.")
    api: Api | None = Field(
        default=None,
        title="API",
        description="By default a vendor's best at its own address, and `chat` at any other.",
    )
    reasoning_effort: ReasoningEffort | None = Field(
        default=None, description="How hard the model thinks. Sent only when set."
    )
    model_profile: ModelProfile = Field(
        default="capable", description="`small` gives a weak model narrow choices."
    )
    prices: Prices = Field(
        default=None, description="US dollars for a million tokens, as IN,CACHED,OUT."
    )

    @classmethod
    def resolve(cls, settings: Settings, name: str = DEFAULT) -> Self:
        """The model that the settings describe, or else the saved block. Another name wins."""
        block = cls.default(settings).resolve() if name == DEFAULT else load_saved(cls, name)
        if not block:
            raise UsageError(f"There is no LLM block named {name}.")
        return block._checked()

    @classmethod
    def named(cls, settings: Settings, name: str | None, configured: str = DEFAULT) -> Self:
        """The block `name`, or else that model at the endpoint of the `configured` one.

        Without a name, it is the configured model.
        """
        if not name or name == DEFAULT:
            return cls.resolve(settings, name or configured)
        if _BLOCK_NAME.fullmatch(name) and (block := load_saved(cls, name)):
            return block._checked()
        is_default = configured == DEFAULT
        endpoint = (
            cls.default(settings).resolve() if is_default else cls.resolve(settings, configured)
        )
        try:
            return endpoint._with_model(name)._checked()
        except NoModelError as error:
            raise NoModelError(f"There is no LLM block named {name}. {error}") from None

    def _with_model(self, name: str) -> Self:
        """Another model at this endpoint. It does not take over this one's prices or profile."""
        is_other = self.model_name and self.model_name != name
        own = {"prices": None, "model_profile": "capable"} if is_other else {}
        return self.model_copy(update={"model": name, **own})

    @classmethod
    def default(cls, settings: Settings) -> DefaultBlock[Self]:
        described = cls._described_by(settings)
        given = _present({name: getattr(described, name) for name in described.model_fields_set})
        if not (settings.executor or described._is_complete(settings)):
            given.pop("executor", None)  # A vendor's key alone does not choose the endpoint.
        address = frozenset({"executor", "base_url"})
        return DefaultBlock(
            cls, settings, OPTIONS, given, address, lambda: described._completed(settings)
        )

    def _is_complete(self, settings: Settings) -> bool:
        return bool(self._chosen_by(settings) or self.model) and not self._lack()

    def _completed(self, settings: Settings) -> Self:
        """This model, as the settings describe it, with what they lack from the saved block."""
        saved = None if self._is_complete(settings) else load_saved(type(self), DEFAULT)
        if not saved or (self._chosen_by(settings) and saved.url != self.url):
            return self
        key = self.api_key if saved.url == self.url else _key(settings, saved.url)
        fields = {"model": settings.model, "api_key": key}
        if settings.model not in (None, saved.model_name):
            saved = saved.model_copy(update={"prices": None})
        return saved.model_copy(update=_present(fields | _tuning(settings)))

    @classmethod
    def _described_by(cls, settings: Settings) -> Self:
        executor: Any = settings.executor
        url = settings.base_url
        # OPENAI_BASE_URL is often set for other programs, and must not attract a vendor's key.
        if executor not in (None, OPENAI.name, OLLAMA.name) and url == os.getenv("OPENAI_BASE_URL"):
            url = None
        if executor == AZURE.name:
            url = url or os.getenv("AZURE_OPENAI_ENDPOINT") or _at_azure(settings.base_url)
        if not executor and not url:
            hosted = (row for row in PRESETS.values() if row.base_url)
            keyed = (row.name for row in hosted if row.key_variable in settings.api_keys)
            executor = next(keyed, None)
        given = cls(executor=executor, base_url=url, model=settings.model, **_tuning(settings))
        preset = PRESETS[executor] if executor else None
        given.api_key = _key(settings, given.url, preset, paired=bool(url))
        return given

    def _chosen_by(self, settings: Settings) -> bool:
        return bool(settings.executor or self.base_url)

    @property
    def url(self) -> str:
        preset = PRESETS[self.executor].base_url if self.executor else ""
        return api_root(self.base_url or preset)

    @property
    def model_name(self) -> str:
        return (self.model or "").strip() or self._preset.model or ""

    @property
    def executor_name(self) -> str:
        return self._preset.name

    @property
    def _preset(self) -> Preset:
        if self.executor and self.executor != OPENAI.name:
            return PRESETS[self.executor]
        return preset_at(self.url)

    def _lack(self) -> str | None:
        words = wording()
        if self._preset is MOCK:
            return None if self.mock_replies else "-e mock needs --mock-replies FILE."
        if self._preset is AZURE and not self.url:
            address = words.setting("base_url", spelled="AZURE_OPENAI_ENDPOINT")
            return f"azure needs your resource's address. Set {address}."
        if not self.url:
            return NO_MODEL if words.command_line else NO_BLOCK
        if not self.model_name:
            model = words.setting("model", spelled="OPENAI_MODEL, or pass --model")
            return f"No model is named. Set {model}."
        if (variable := preset_at(self.url).key_variable) and not self.secrets():
            key = words.setting("api_keys", spelled=variable)
            return f"{self.executor_name} needs an API key. Set {key}."
        return None

    def _checked(self) -> Self:
        if lack := self._lack():
            raise UsageError(lack) if self.url or self.executor else NoModelError(lack)
        if self._preset is not MOCK and not is_address(self.url):
            raise UsageError(
                "The model's address must look like http://host:port/v1, with no login or query "
                f"in it. Check {wording().setting('base_url')}."
            )
        if not all(key.isascii() and key.isprintable() for key in self.secrets()):
            raise UsageError("The model's API key holds a character that no key has.")
        return self

    def secrets(self) -> list[str]:
        """The credentials that this block holds, for redaction."""
        key = self.api_key.get_secret_value().strip() if self.api_key else ""
        return [key] if key else []

    def get_client(self, stop: threading.Event | None = None) -> "Model":
        """The model's adapter. Setting `stop` ends a call in flight and prevents further ones."""
        from prefect_gitea.events import Notice
        from prefect_gitea.llm.adapter import EndpointModel
        from prefect_gitea.llm.mock import MockModel

        self._checked()
        if self._preset is MOCK:
            replies = Path(self.mock_replies or "").expanduser()
            return MockModel(replies, self.context_tokens, stop, self.model_profile)
        frontend = Frontend.current()
        return EndpointModel(
            self.url,
            self.model_name,
            next(iter(self.secrets()), None),
            preset=self._preset,
            api=self.api,
            profile=self.model_profile,
            reasoning_effort=self.reasoning_effort,
            context_tokens=self.context_tokens,
            reply_tokens=self.reply_tokens,
            temperature=self.temperature,
            prices=self.prices,
            timeout=self.timeout,
            stop=stop,
            notify=lambda text: frontend.show(Notice(text)),
        )


def _at_azure(url: str | None) -> str | None:
    return url if url and preset_at(api_root(url)) is AZURE else None


def _key(
    settings: Settings, url: str, preset: Preset | None = None, paired: bool = False
) -> SecretStr | None:
    """The vendor's own key, or the general one. OPENAI_API_KEY also goes with OPENAI_BASE_URL."""
    variables = [(preset or preset_at(url)).key_variable, "LLM_API_KEY"]
    if paired and not preset:
        variables.append(OPENAI.key_variable)
    return next((settings.api_keys[v] for v in variables if v and v in settings.api_keys), None)


def _tuning(settings: Settings) -> dict[str, Any]:
    fields = settings.model_dump(mode="json", include=TUNING)
    if settings.mock_replies:
        fields["mock_replies"] = str(settings.mock_replies.expanduser().absolute())
    if "model_timeout" in settings.model_fields_set:
        fields["timeout"] = settings.model_timeout
    return _present(fields)


def _present(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}
