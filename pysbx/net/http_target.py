"""Where a request to the proxy wants to go, and the error for one that is not served."""

import base64
from http import HTTPStatus
from typing import NamedTuple
from urllib.parse import unquote, unquote_to_bytes, urlsplit

import h11

from pysbx.policy.domains import join_authority, normalise_host, split_authority

_DEFAULT_PORTS = {"http": 80, "ws": 80, "https": 443}


class RequestError(Exception):
    """The proxy will not serve a request. `why` is in our own words, and quotes none of it."""

    def __init__(self, status: HTTPStatus, why: str, target: str | None = None) -> None:
        super().__init__(why)
        self.status = status
        self.why = why
        self.target = target


class Url(NamedTuple):
    scheme: str
    host: str
    port: int
    path: str
    authorization: bytes | None  # the value of that header, for credentials in the URL

    @property
    def target(self) -> str:
        return join_authority(self.host, self.port)

    @property
    def authority(self) -> str:
        is_implied = self.port == _DEFAULT_PORTS[self.scheme]
        return join_authority(self.host, None if is_implied else self.port)


def parse_url(target: str) -> Url:
    unusable = RequestError(
        HTTPStatus.BAD_REQUEST, "this is a proxy; ask for an http:// or https:// URL, or CONNECT"
    )
    try:
        url = urlsplit(target)
    except ValueError:
        raise unusable from None
    # Browsers end the host at a backslash, so it could make one URL name two hosts.
    if url.scheme not in _DEFAULT_PORTS or "\\" in url.netloc:
        raise unusable
    credentials, _, authority = url.netloc.rpartition("@")
    host, port = parse_authority(authority, _DEFAULT_PORTS[url.scheme])
    path = target[len(f"{url.scheme}://{url.netloc}") :].partition("#")[0]
    authorization = None
    if credentials:
        user, _, password = credentials.partition(":")
        authorization = b"Basic " + base64.b64encode(unquote_to_bytes(f"{user}:{password}"))
    return Url(url.scheme, host, port, path if path.startswith("/") else f"/{path}", authorization)


def url_at_site(request: h11.Request, scheme: str, host: str, port: int) -> Url:
    """Return the URL of a request that came through a tunnel to this site."""
    url = Url(scheme, host, port, request.target.decode(), None)
    if request.method == b"CONNECT" or not url.path.startswith("/") or "#" in url.path:
        raise RequestError(HTTPStatus.BAD_REQUEST, "the request names no plain path", url.target)
    for name, value in request.headers:
        if name == b"host" and parse_authority(value.decode("latin-1"), port) != (host, port):
            why = "the Host header names another site than the connection"
            raise RequestError(HTTPStatus.MISDIRECTED_REQUEST, why, url.target)
    return url


def parse_authority(authority: str, default_port: int | None) -> tuple[str, int]:
    try:
        host, port = split_authority(authority)
        # An international name comes escaped. Any other escape would be a second spelling.
        unescaped = unquote(host)
        host = normalise_host(host if unescaped.isascii() else unescaped)
    except ValueError as error:
        raise RequestError(HTTPStatus.BAD_REQUEST, f"the host is not valid: {error}") from None
    port = port or default_port
    if port is None:
        raise RequestError(HTTPStatus.BAD_REQUEST, "CONNECT needs HOST:PORT", host)
    return host, port
