"""HTTP to one Gitea: credentials, the private CA, bounded retries and redirects."""

import os
import re
import ssl
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import httpx

from prefect_gitea.errors import GiteaError, UsageError
from prefect_gitea.frontend import wording
from prefect_gitea.gitea.request import ApiRequest
from prefect_gitea.retry import RetryableError, RetryPolicy

API = "/api/v1"
LARGEST_RESPONSE = 100 * 2**20
AWAY = (429, 502, 503, 504)
"""The statuses of a passing fault. Gitea answers 500 to some requests for ever."""
IN_DOUBT = "The change may have been made: look before you repeat it."
_REDIRECTS = 5


@dataclass(frozen=True)
class ApiResponse:
    status: int
    headers: httpx.Headers
    content: bytes
    waited: bool = False
    """It is the last of several tries."""

    def marked(self, error: GiteaError) -> GiteaError:
        """Return the error for this response, marked as passing if it is."""
        asked = self.headers.get("Retry-After", "")
        error.waited = self.waited
        return error.as_passing(self.status in AWAY, float(asked) if asked.isdecimal() else None)


class _StatusError(GiteaError):
    """A response whose status calls for a retry."""

    def __init__(self, url: str, response: ApiResponse) -> None:
        super().__init__(f"Gitea at {url} answered {response.status}.")
        self.response = response


def base_url(given: str) -> str:
    """Normalise Gitea's address, so that two can be compared."""
    try:
        url = httpx.URL(given.strip())
    except httpx.InvalidURL:
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host or url.query or url.fragment:
        address = wording().setting("gitea_url")
        raise UsageError(f"Gitea's address ({address}) must look like https://git.example.com.")
    if url.userinfo:
        token = wording().setting("gitea_access_token")
        raise UsageError(f"Take the login out of Gitea's address, and set {token}.")
    return str(url).rstrip("/").removesuffix(API)


class Connection:
    def __init__(
        self, url: str, token: str, ca_file: str | Path | None, timeout: float, retries: int
    ) -> None:
        self.url = base_url(url)
        self._token = token.strip()
        if not re.fullmatch("[!-~]*", self._token):
            named = wording().setting("gitea_access_token")
            raise UsageError(f"The Gitea token ({named}) holds a space or a non-letter.")
        self._ca_file = Path(ca_file).expanduser().resolve() if ca_file else None
        self._retries = retries
        self._has_answered = False
        self._http = httpx.Client(
            headers={"Authorization": f"token {self._token}"} if self._token else {},
            verify=self._trust(),
            timeout=httpx.Timeout(timeout, connect=min(timeout, 10)),
        )

    def _trust(self) -> ssl.SSLContext | bool:
        if not self._ca_file:
            # Loading the public CAs takes longer than a request, and plain HTTP needs none.
            return self.url.startswith("https") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            return ssl.create_default_context(cadata=_certificates(self._ca_file))
        except (OSError, ValueError):
            raise UsageError(f"Cannot read a PEM certificate from {self._ca_file}.") from None

    def close(self) -> None:
        self._http.close()

    def git_environment(self) -> dict[str, str]:
        config = {"extraHeader": f"Authorization: token {self._token}"} if self._token else {}
        variables = {k: v for k, v in os.environ.items() if k.startswith("GIT_CONFIG_")}
        if self._ca_file:
            config["sslCAInfo"] = str(self._ca_file)
            if "GIT_SSL_CAINFO" in os.environ:  # The variable beats any configuration.
                variables["GIT_SSL_CAINFO"] = str(self._ca_file)
        count = int(variables.get("GIT_CONFIG_COUNT") or 0)
        for number, (key, value) in enumerate(config.items(), count):
            variables[f"GIT_CONFIG_KEY_{number}"] = f"http.{self.url}/.{key}"
            variables[f"GIT_CONFIG_VALUE_{number}"] = value
        return variables | {"GIT_CONFIG_COUNT": str(count + len(config))}

    def send(
        self,
        request: ApiRequest,
        *,
        reads: bool,
        repeatable: bool,
        login: tuple[str, str] | None,
        on_redirect: Callable[[str], None],
    ) -> ApiResponse:
        for _ in range(_REDIRECTS):
            response = self._retried(request, repeatable, login)
            if response.status not in (301, 302, 303, 307, 308):
                return response
            # The host in a redirect is the server's ROOT_URL, so only its path is used.
            location = response.headers.get("Location", "")
            _, found, rest = location.partition(f"{API}/")
            target = f"/{rest}"
            if not found or target == request.target or (response.status == 303 and not reads):
                place = re.split(f"{API}|[?]", location)[0][:200]
                raise GiteaError(
                    f"{self.url} redirects to {place}. "
                    f"If Gitea is there, set {wording().setting('gitea_url')} to it.",
                    response.status,
                )
            on_redirect(target)
            request = replace(request, target=target)
        raise GiteaError(f"{self.url} redirects without end.", response.status)

    def download(self, path: str, limit: int) -> bytes:
        """Download a file outside the API. Object storage, if Gitea redirects, gets no token."""
        try:
            with self._http.stream("GET", f"{self.url}/{path}") as stream:
                target = stream.next_request and stream.next_request.url
                if not target:
                    return _body(stream, limit)
        except httpx.RequestError as error:
            raise self._unreachable(error, in_doubt=False) from None
        if target.path.endswith("/user/login"):
            raise GiteaError("Gitea gives it only to a browser that is signed in.")
        trust = httpx.create_ssl_context()
        if self._ca_file:
            trust.load_verify_locations(cadata=_certificates(self._ca_file))
        try:
            with httpx.stream("GET", target, verify=trust, timeout=self._http.timeout) as stream:
                return _body(stream, limit)
        except httpx.RequestError:  # The address is signed, so no message repeats it.
            raise GiteaError(f"Cannot reach Gitea's storage at {target.host}.") from None

    def _retried(
        self, request: ApiRequest, repeatable: bool, login: tuple[str, str] | None
    ) -> ApiResponse:
        """Send with retries: if it is not `repeatable`, only while it cannot have happened."""

        def attempt() -> ApiResponse:
            try:
                response = self._once(request, login)
            except httpx.RequestError as error:
                unsent = isinstance(error, httpx.ConnectError | httpx.ConnectTimeout)
                fault = self._unreachable(error, in_doubt=not (repeatable or unsent))
                if not (fault.passing and (repeatable or unsent)):
                    raise fault from None
                # An address where nothing has ever answered is more likely wrong than away.
                patient = self._has_answered or not unsent
                raise RetryableError(fault, self._retries, patient=patient) from None
            if response.status in ((500, *AWAY) if repeatable else (429,)):
                fault = response.marked(_StatusError(self.url, response))
                raise RetryableError(fault, self._retries, patient=fault.passing)
            return response

        try:
            return RetryPolicy.current().call(attempt)
        except _StatusError as last:
            return replace(last.response, waited=True)

    def _once(self, request: ApiRequest, login: tuple[str, str] | None) -> ApiResponse:
        url = f"{self.url}{API}{request.target}"
        with self._http.stream(request.method, url, auth=login, **request.payload) as stream:
            content = bytearray()
            for chunk in stream.iter_bytes():
                content += chunk
                if len(content) > LARGEST_RESPONSE:
                    raise GiteaError(f"Gitea's reply is over {LARGEST_RESPONSE >> 20} MB; use git.")
        self._has_answered = True
        return ApiResponse(stream.status_code, stream.headers, bytes(content))

    def _unreachable(self, error: httpx.RequestError, in_doubt: bool) -> GiteaError:
        cause = str(error).rstrip(".") or type(error).__name__
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            ca_file = wording().setting(
                "gitea_ca_file", spelled="--gitea-ca-file (ca_file in the block)"
            )
            return GiteaError(
                f"The certificate of {self.url} is not trusted: {cause}. "
                f"For a private CA, set {ca_file}."
            )
        passing = "SSL" not in cause or "EOF" in cause
        if in_doubt:
            return GiteaError(
                f"Gitea at {self.url} did not answer ({cause}). {IN_DOUBT}"
            ).as_passing(passing)
        advice = "" if self._has_answered else f" Check {wording().setting('gitea_url')}."
        return GiteaError(f"Cannot reach Gitea at {self.url}: {cause}.{advice}").as_passing(passing)


def _body(stream: httpx.Response, limit: int) -> bytes:
    if (status := stream.status_code) != 200:
        raise GiteaError(f"Gitea answered {status}.", status).as_passing(status in AWAY)
    content = bytearray()
    for chunk in stream.iter_bytes():
        content += chunk
        if len(content) > limit:
            raise GiteaError(f"It is over {limit:,} bytes.")
    return bytes(content)


def _certificates(file: Path) -> str:
    """Return a PEM bundle as ASCII, which alone `ssl` takes. Its comments may hold any text."""
    if text := file.read_bytes().decode("ascii", "ignore").strip():
        return text
    raise ValueError("empty")
