"""Where a model's calls go, the key that goes with them, and keeping that key out of sight."""

import base64
import os
import re
from functools import cached_property
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from msgspec.structs import replace

from mtbench_backends.errors import UsageError
from mtbench_backends.wire.providers import Provider

_HIDDEN = "[hidden]"
_LONGEST_QUOTE = 400


class Address:
    def __init__(
        self, url: str, provider: Provider, key_env: str | None, socket: Path | None = None
    ) -> None:
        try:
            parts = urlsplit(url.strip())
            valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            valid = False
        if url and not valid:
            # It is not quoted, as there is no telling which part of it is a secret.
            what = provider.url_env or "a server's address"
            raise UsageError(f"{what} must be a URL such as http://127.0.0.1:8000/v1")
        if key_env and not re.fullmatch(r"[A-Za-z_]\w*", key_env):
            raise UsageError("name the environment variable that holds the key, not the key itself")

        base = parts.path.rstrip("/") or ("" if provider.url_env else "/v1")
        self.url = parts._replace(path=_joined(base, provider.path), fragment="").geturl()
        self.shown = f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{base}"
        self.host = parts.hostname or ""
        self.socket = socket
        self.key_env = key_env
        self._provider = provider
        self._key = os.environ.get(key_env, "").strip() if key_env else ""
        self._login = unquote(f"{parts.username}:{parts.password or ''}") if parts.username else ""
        secrets = {
            self._key,
            unquote(parts.password or parts.username or ""),
            base64.b64encode(self._login.encode()).decode(),
            parts.query,
            *(value for _, value in parse_qsl(parts.query)),
        }
        self.has_secret = bool(key_env or self._login or parts.query)
        self._secrets = sorted((s for s in secrets if len(s) > 3), key=len, reverse=True)
        # A stand-in key such as "EMPTY" or "anything" is a word that an answer may well use.
        self._unmistakable = [
            s for s in self._secrets if len(s) >= 16 or re.fullmatch(r"(?=.*\d)(?=.*[a-z]).{8,}", s)
        ]

    @cached_property
    def headers(self) -> dict[str, str]:
        """Read at the first call, as a run that needs no call needs no key."""
        headers = {"Content-Type": "application/json", **self._provider.dialect.headers}
        if not self.host:
            raise UsageError(f"set {self._provider.url_env} to the address of your deployment")
        if not self.key_env:
            return headers
        if not self._key:
            # Some keys look like names, and the user may have given one by mistake.
            name = self.key_env if len(self.key_env) < 32 or self.key_env.isupper() else "it names"
            raise UsageError(f"no key for {self.shown}: set the environment variable {name}")
        if not re.fullmatch(r"[!-~]+", self._key):
            raise UsageError(f"{self.key_env} holds a space or other character that no key has")
        if self._login:
            raise UsageError(f"{self.shown} has both a login in its URL and a key; keep one")
        name, form = self._provider.key_header
        return headers | {name: form.format(self._key)}

    def beside_the_api(self, route: str) -> "Address":
        """One of vLLM's own routes, which stand outside /v1 and take no key."""
        root = self.shown.removesuffix("/v1")
        return Address(root + route, replace(self._provider, path=""), None, self.socket)

    def quote(self, text: str) -> str:
        """A server's words, made fit for one line of an error message."""
        for secret in self._secrets:
            text = text.replace(secret, _HIDDEN)
        line = " ".join(text.split())
        line = line if len(line) <= _LONGEST_QUOTE else line[:_LONGEST_QUOTE] + "..."
        return "".join(filter(str.isprintable, line))

    def scrub(self, text: str) -> str:
        """Part of a reply, made fit to store."""
        for secret in self._unmistakable:
            text = text.replace(secret, _HIDDEN)
        return text


def _joined(base: str, path: str) -> str:
    """`base` and then `path`, without repeating the part of it that `base` ends with."""
    if "/openai/deployments/" in base:  # Azure's older form, which its portal still shows.
        path = "/chat/completions"
    overlap = next(n for n in range(len(path), -1, -1) if base.endswith(path[:n]))
    return base + path[overlap:]
