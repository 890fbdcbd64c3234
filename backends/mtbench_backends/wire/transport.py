"""One request, bounded in time and size. Only this file knows aiohttp, which is slow to import."""

import asyncio
import contextlib
import errno
import ipaddress
import os
import ssl
import time
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

from mtbench_backends.errors import UsageError
from mtbench_backends.wire.address import Address
from mtbench_backends.wire.failures import Down, Endless, Lost, Response, Retry, TimedOut

if TYPE_CHECKING:
    import aiohttp

# vLLM closes a connection that has idled for five seconds, so we must let go of it first.
_KEEPALIVE = 4
_CONNECT_SECONDS = 30
# Few bodies grow past this at one time, so that a thousand endless replies cannot fill memory.
_SMALL = 2**16
_LARGE_AT_ONCE = 32


class Transport:
    def __init__(self, *, keep_alive: bool = True) -> None:
        self._idle: dict[str, Any] = (
            {"keepalive_timeout": _KEEPALIVE} if keep_alive else {"force_close": True}
        )
        self._sessions: dict[Path | None, aiohttp.ClientSession] = {}
        self._routes: dict[str, dict[str, Any]] = {}
        self._large = asyncio.Semaphore(_LARGE_AT_ONCE)

    async def send(
        self,
        method: str,
        address: Address,
        body: bytes | None,
        seconds: float,
        max_bytes: int,
        content_type: str = "",
    ) -> Response:
        """A body is JSON unless `content_type` is given. Raises `Retry` if no response comes."""
        import aiohttp

        session = self._sessions.get(address.socket) or self._open(address.socket)
        headers = address.headers
        if content_type:
            headers = headers | {"Content-Type": content_type}
        started = time.monotonic()
        # aiohttp's own errors carry the URL and the headers, so none may escape or be chained.
        try:
            if (route := self._routes.get(address.shown)) is None:
                route = self._routes[address.shown] = _route(address)
            async with session.request(
                method,
                address.parsed,
                **route,
                data=body,
                headers=headers,
                timeout=_timeout(seconds),
                allow_redirects=False,  # A redirect would take the key to another host.
            ) as response:
                raw = await self._read(response.content, max_bytes)
        except (aiohttp.ClientError, OSError, ValueError) as error:
            failure = _explain(error, address, seconds)
        else:
            if raw is not None:
                return Response(response.status, response.headers, raw, time.monotonic() - started)
            del response  # The traceback would keep its buffers for as long as the call waits.
            failure = Endless(f"{address.shown} sent a reply of over {max_bytes:,} bytes")
        raise failure

    async def get(self, address: Address) -> bytes | None:
        """What a server says of itself, if it has this route. Raises only if it is not up."""
        try:
            response = await self.send("GET", address, None, 5, 2**24)
        except Down:
            raise
        except Retry:
            return None
        # LM Studio answers 200 for a route that it lacks.
        found = response.status == 200 and not response.body.startswith(b'{"error"')
        return response.body if found else None

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def _read(self, stream: "aiohttp.StreamReader", max_bytes: int) -> bytes | None:
        raw = await stream.readany()
        while not stream.at_eof() and len(raw) <= _SMALL:
            raw += await stream.readany()
        if not stream.at_eof():
            async with self._large:
                growing = bytearray(raw)
                while not stream.at_eof() and len(growing) <= max_bytes:
                    growing += await stream.readany()
                raw = bytes(growing)
        return raw if len(raw) <= max_bytes else None

    def _open(self, socket: Path | None) -> "aiohttp.ClientSession":
        import aiohttp

        # With a limit here, a call's time would run while it waited for a connection.
        connector = (
            aiohttp.UnixConnector(str(socket), limit=0, **self._idle)
            if socket
            else aiohttp.TCPConnector(limit=0, **self._idle)
        )
        self._sessions[socket] = aiohttp.ClientSession(
            connector=connector, cookie_jar=aiohttp.DummyCookieJar(), read_bufsize=_SMALL // 4
        )
        return self._sessions[socket]


@lru_cache
def _timeout(seconds: float) -> "aiohttp.ClientTimeout":
    import aiohttp

    return aiohttp.ClientTimeout(total=seconds, sock_connect=_CONNECT_SECONDS)


def _route(address: Address) -> dict[str, Any]:
    import urllib.request

    from yarl import URL

    url = address.parsed
    route: dict[str, Any] = {}
    # aiohttp's trust_env would proxy loopback traffic too, and read logins from ~/.netrc.
    if not (address.socket or _is_this_machine(address.host)):
        proxies = urllib.request.getproxies()
        proxy = proxies.get(url.scheme) or proxies.get("all")
        if proxy and not urllib.request.proxy_bypass(f"{address.host}:{url.port}"):
            route["proxy"] = URL(proxy if "://" in proxy else f"http://{proxy}")
            if route["proxy"].scheme not in ("http", "https"):
                raise UsageError(f"the proxy for {address.shown} must be an HTTP or HTTPS one")
    if url.scheme == "https":
        route["ssl"] = _trusted()
    return route


def _is_this_machine(host: str) -> bool:
    with contextlib.suppress(ValueError):
        ip = ipaddress.ip_address(host)
        return ip.is_loopback or ip.is_unspecified
    return host.rpartition(".")[2] == "localhost"


def _trusted() -> ssl.SSLContext:
    context = ssl.create_default_context()  # This reads SSL_CERT_FILE and SSL_CERT_DIR.
    for variable in ("REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE"):
        if bundle := os.environ.get(variable):
            try:
                if Path(bundle).is_dir():
                    context.load_verify_locations(capath=bundle)
                else:
                    context.load_verify_locations(bundle)
            except OSError as error:
                raise UsageError(f"{variable} names no readable certificates: {bundle}") from error
    return context


def _explain(error: Exception, address: Address, seconds: float) -> Exception:
    import aiohttp

    where = address.shown
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return UsageError(
                f"the certificate of {where} is not trusted ({error.certificate_error}); "
                "set SSL_CERT_FILE to your company's CA bundle"
            )
        case aiohttp.ClientConnectorSSLError() if "WRONG_VERSION" in str(error.os_error):
            return UsageError(f"{where} does not support TLS; try http://")
        case aiohttp.ClientHttpProxyError():
            kind = Down if error.status >= 500 else UsageError
            return kind(f"the proxy answered {error.status} when asked for {where}")
        case aiohttp.ClientConnectorError() if error.errno == errno.EMFILE:
            return Down(f"cannot connect to {where}: too many open files (see `ulimit -n`)")
        case aiohttp.ClientProxyConnectionError():
            return Down(f"cannot connect to the proxy for {where}")
        case aiohttp.ClientConnectorDNSError():
            return Down(f"cannot find the host of {where}")
        case aiohttp.ClientConnectorError() | aiohttp.ConnectionTimeoutError():
            return Down(f"cannot connect to {where}")
        case TimeoutError():
            return TimedOut(f"{where} gave no reply in {seconds:g} s (see --timeout)")
        case ValueError():
            return UsageError(f"{where}, or the proxy for it, is not a usable address")
        case _:
            return Lost(f"lost the connection to {where}")
