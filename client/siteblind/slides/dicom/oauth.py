"""OAuth 2 client credentials for a DICOMweb service."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import requests

from siteblind.errors import PacsOutageError

TIMEOUT_S, RENEW_BEFORE_S = 30, 60
_TOKENS, _LOCK = dict["ClientCredentials", Any](), threading.Lock()


@dataclass(frozen=True)
class ClientCredentials:
    """This is an `auth` for requests. A process keeps one token, until it is about to expire or is refused."""

    token_url: str
    client_id: str
    secret: str = field(repr=False)
    scope: str | None = None
    ca: Path | None = None

    def __call__(self, request: requests.PreparedRequest) -> requests.PreparedRequest:
        with _LOCK:
            if self not in _TOKENS or _TOKENS[self].is_expired(RENEW_BEFORE_S):
                _TOKENS[self] = self._fetch()
            request.headers["Authorization"] = f"Bearer {_TOKENS[self]['access_token']}"
        request.hooks["response"].append(self._forget_if_refused)
        return request

    def _forget_if_refused(self, reply: requests.Response, **_: object) -> None:
        if reply.status_code == requests.codes.unauthorized:
            with _LOCK:
                _TOKENS.pop(self, None)

    def _fetch(self) -> Any:
        from authlib.integrations.requests_client import OAuth2Session, OAuthError

        with OAuth2Session(self.client_id, self.secret, scope=self.scope) as session:
            session.trust_env, session.verify = False, str(self.ca) if self.ca else True
            try:
                token = session.fetch_token(self.token_url, grant_type="client_credentials", timeout=TIMEOUT_S)
            except (OAuthError, requests.RequestException) as error:
                cause = "it refused the client" if isinstance(error, OAuthError) else type(error).__name__
                raise PacsOutageError(
                    f"The OAuth server gave no token ({cause}); check the `oauth` settings."
                ) from None
        if "access_token" not in token:
            raise PacsOutageError("The OAuth server's answer holds no token; check `token_url`.")
        return token
