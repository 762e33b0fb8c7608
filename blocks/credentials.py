"""The block that holds a Gitea's address and a token for it."""

from typing import TYPE_CHECKING, Any, Self

from prefect.blocks.abstract import CredentialsBlock
from pydantic import Field, HttpUrl, SecretStr

from prefect_gitea.blocks.saved import DEFAULT, DefaultBlock, load_saved
from prefect_gitea.errors import UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.connection import base_url
from prefect_gitea.settings import Settings

if TYPE_CHECKING:
    from prefect_gitea.gitea.client import Gitea

LOGO = HttpUrl("https://raw.githubusercontent.com/go-gitea/gitea/main/public/assets/img/logo.svg")
"""Only a browser that shows the block loads it. Prefect takes no image but by its web address."""
OPTIONS = {
    "url": "gitea_url",
    "token": "gitea_access_token",
    "ca_file": "gitea_ca_file",
    "username": "gitea_username",
    "password": "gitea_password",
}
"""For each field of the block, the name of its option."""


class GiteaCredentials(CredentialsBlock):
    """The address of a Gitea and an access token for it.

    Example:
        ```python
        from prefect_gitea import GiteaCredentials

        gitea = GiteaCredentials.load("BLOCK_NAME").get_client()
        gitea.repo("acme/api").issues.create(title="Update the dependencies")
        ```
    """

    _block_type_name = "Gitea Credentials"
    _logo_url = LOGO

    url: str = Field(title="URL", description="Gitea's address, with its sub-path if it has one.")
    token: SecretStr = Field(
        description="An access token. A bot needs write:repository, write:issue and read:user."
    )
    ca_file: str | None = Field(
        default=None, title="CA file", description="The path of a private CA's PEM certificate."
    )
    username: str | None = Field(
        default=None, description="Only for managing tokens, which Gitea allows no token to do."
    )
    password: SecretStr | None = Field(default=None, description="The password of that user.")

    @classmethod
    def resolve(cls, settings: Settings, name: str = DEFAULT) -> Self:
        """The settings, completed from the saved block. Another name means that block alone."""
        if name == DEFAULT:
            return cls.default(settings).resolve()
        if not (saved := load_saved(cls, name)):
            raise UsageError(f"There is no Gitea Credentials block named {name}.")
        return saved

    @classmethod
    def default(cls, settings: Settings) -> DefaultBlock[Self]:
        given = {field: v for field, name in OPTIONS.items() if (v := getattr(settings, name))}
        if settings.gitea_url:
            given["url"] = base_url(settings.gitea_url)
        if settings.gitea_ca_file:
            given["ca_file"] = str(settings.gitea_ca_file.expanduser().absolute())
        address = frozenset({"url"})
        return DefaultBlock(cls, settings, OPTIONS, given, address, lambda: cls._completed(given))

    @classmethod
    def _completed(cls, given: dict[str, Any]) -> Self:
        if "url" in given and "token" in given:
            return cls(**given)
        saved = load_saved(cls, DEFAULT)
        if saved and given.get("url") in (None, base_url(saved.url)):
            return saved.model_copy(update=given)
        if saved:
            raise UsageError(
                f"The saved token is for {base_url(saved.url)}, not {given['url']}. "
                f"Set {wording().setting('gitea_access_token')}."
            )
        if not wording().command_line:
            raise UsageError("Save a Gitea Credentials block named default.")
        variables = {"url": "GITEA_URL", "token": "GITEA_ACCESS_TOKEN"}
        missing = " and ".join(variable for key, variable in variables.items() if key not in given)
        raise UsageError(f"Set {missing}, or save a Gitea Credentials block named default.")

    def secrets(self) -> list[str]:
        """The credentials that this block holds, for redaction."""
        return [value.get_secret_value().strip() for value in (self.token, self.password) if value]

    def get_client(self, **options: Any) -> "Gitea":
        """The client. `options` are its `observers`, `raise_errors`, `default` and `timeout`."""
        from prefect_gitea.gitea.client import Gitea

        return Gitea(
            self.url,
            self.token.get_secret_value(),
            ca_file=self.ca_file,
            username=self.username,
            password=self.password.get_secret_value() if self.password else None,
            **options,
        )
