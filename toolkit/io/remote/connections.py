"""Requests to web servers, over connections that are kept open."""

import errno
import functools
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote, urlsplit

from toolkit.io.store import REQUESTS_AT_ONCE
from toolkit.utils.credentials import HIDDEN, guard_logs, hide_credentials, path_error

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse, PoolManager

TIMEOUT_SECONDS = 30
PAST_THE_END = 416
STATUS_ERRORS = {401: errno.EACCES, 403: errno.EACCES, 404: errno.ENOENT, 410: errno.ENOENT}
_WORTH_READING = 4096


@contextmanager
def get(url: str, headers: dict[str, str]) -> Iterator["BaseHTTPResponse"]:
    """Every request is made here. Failures of the connection, in the block too, name the address."""
    import ssl  # These are slow to import, and most runs read local files only.

    import urllib3

    guard_logs()
    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    address = quote(parts._replace(netloc=host).geturl(), safe="%/:=&?~#+!$,;'@()*[]")
    headers = {"Cache-Control": "no-cache", "User-Agent": "toolkit", **headers, **_login(login, "basic_auth")}
    redirects = urllib3.Retry(None, 0, 0, redirect=10, other=0, respect_retry_after_header=False)
    try:
        pool = _pool(os.getpid(), parts.scheme, host, os.environ.get("SSL_CERT_FILE"))
        options: dict[str, Any] = {"preload_content": False, "decode_content": False, "retries": redirects}
        response = pool.urlopen("GET", address, headers=headers, timeout=TIMEOUT_SECONDS, **options)
        try:
            if response.status >= 400 and response.status != PAST_THE_END:
                raise _refusal(url, response)
            yield response
        finally:
            _release(response)
    except urllib3.exceptions.LocationValueError:
        cause = "this is no address. In a password, write / as %2F, ? as %3F and # as %23"
        raise path_error(errno.EINVAL, cause, url) from None
    except urllib3.exceptions.HTTPError as error:
        reason = getattr(error, "reason", None) or error
        if isinstance(untrusted := next(iter(reason.args), None), ssl.SSLCertVerificationError):
            cause = (
                f"the server's certificate is not trusted ({untrusted.verify_message.rstrip('.')}). "
                "If it is your own, name its authority's file in SSL_CERT_FILE"
            )
            raise path_error(errno.EPROTO, cause, shown(url)) from None
        raise path_error(errno.ECONNABORTED, f"the connection failed ({reason})", shown(url)) from None


def _login(login: str, kind: str) -> dict[str, str]:
    import urllib3

    name, _, password = map(unquote, login.partition(":"))
    options = {kind: f"{name}:{password}", f"{kind}_encoding": "utf-8"}
    return urllib3.make_headers(**options) if login else {}  # type: ignore[arg-type]


@functools.lru_cache(maxsize=16)
def _pool(process: int, scheme: str, host: str, authorities: str | None) -> "PoolManager":
    """A forked process must not speak over its parent's connections."""
    import ssl
    from urllib.request import getproxies, proxy_bypass

    import urllib3

    context = ssl.create_default_context() if scheme == "https" else None
    if not (proxy := getproxies().get(scheme)) or proxy_bypass(host):
        return urllib3.PoolManager(maxsize=2 * REQUESTS_AT_ONCE, ssl_context=context)
    proxy = proxy if "://" in proxy else f"http://{proxy}"
    login = _login(urlsplit(proxy).netloc.rpartition("@")[0], "proxy_basic_auth")
    return urllib3.ProxyManager(proxy, proxy_headers=login, maxsize=2 * REQUESTS_AT_ONCE, ssl_context=context)


def _release(response: "BaseHTTPResponse") -> None:
    """A connection serves again only once its answer is read to the end."""
    if response.length_remaining is not None and response.length_remaining <= _WORTH_READING:
        with suppress(OSError):
            response.drain_conn()
    response.close()
    response.release_conn()


def _refusal(url: str, response: "BaseHTTPResponse") -> OSError:
    status = response.status
    number = (
        errno.ECONNREFUSED if status >= 500 or status in (408, 429) else STATUS_ERRORS.get(status, errno.EIO)
    )
    cause = f"the server answers {status} {response.reason}"
    if HIDDEN in url:
        cause += f". The address was saved with {HIDDEN} in place of its credentials, so give it again"
    return path_error(number, cause, shown(url))


def shown(url: str) -> str:
    """An address without the password and the query, which may hold a token."""
    parts = urlsplit(hide_credentials(url))
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2]}{parts.path}"
