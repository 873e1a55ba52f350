"""Keep passwords and tokens out of what is shown and stored.

They are known by their place in an address, by the name of their setting, or by being the value of such a
variable in the environment. Names are matched narrowly, since `pad_token` and `key` are ordinary settings.
"""

import functools
import os
import re
from collections.abc import Container
from typing import Any

HIDDEN = "HIDDEN"

_NAME = (
    r"(?:(?:[a-z0-9]+[_-])*"
    r"(?:passw(?:or)?d|passphrase|secret|authorization|connection_string|access_key_id"
    r"|(?:secret|access|api|account|private)[_-]?key"
    r"|(?:access|api|auth|bearer|github|hf|hub|refresh|sas|security|session)[_-]?token)"
    r"|token)"
)
_HINTS = ("pass", "secret", "token", "key", "authorization", "connection")
_NO_SECRET = r"(?:none|null|true|false|anon|google_default|cloud|cache|browser)(?![\w-])|\$\{|\?\?\?"
_SETTING = (
    rf"""(?im)((?<![\w?&;/-]){_NAME}(?:["']?[ ]?=[ ]?|["']:[ ]?)|^[ ]*{_NAME}:[ ])(?!["']?(?:{_NO_SECRET}))"""
    r"""(?:(["'])(?:(?!\2).)+(?=\2)|(?:(?:Bearer|Basic)[ ])?[^\s"',)\]}]+)"""
)
_IN_ADDRESS = r"[^\s\"'<>\\]"
# A password may hold a slash that nobody escaped, but what follows a port is a path.
_PASSWORD = rf"(://[^\s/?:@\[]*:)(?:(?:(?![/?]){_IN_ADDRESS})*|(?!\d*[/?])(?:(?!@){_IN_ADDRESS})*)(?=@)"
_LOGIN_ALONE = r"(https?://)[\w.~%+=-]+(?=@)"
_PARAMETER = (
    r"(?i)((?:[?&]|&amp;|\\u0026)[\w.-]*(?:token|signature|sig|key|keyid|credential|secret|password|pwd|auth|jwt)=)"
    r"[^\s\"'<>\\&#]*[^\s\"'<>\\&#,.:;)]"
)
# A shorter value, such as "postgres", may also be a part of a path.
_SHORTEST_VARIABLE = 16


def hide_credentials(text: str) -> str:
    """`text` with HIDDEN in place of each password, token and signature."""
    if "://" in text and "@" in text:
        text = re.sub(_LOGIN_ALONE, rf"\1{HIDDEN}", re.sub(_PASSWORD, rf"\1{HIDDEN}", text))
    if "=" in text and "?" in text:
        text = re.sub(_PARAMETER, rf"\1{HIDDEN}", text)
    if ("=" in text or ":" in text) and any(map(text.lower().__contains__, _HINTS)):
        text = re.sub(_SETTING, rf"\1\2{HIDDEN}", text)
    if len(text) >= _SHORTEST_VARIABLE:
        for name in _secret_variables(tuple(os.environ)):
            if len(value := os.environ.get(name, "")) >= _SHORTEST_VARIABLE:
                text = text.replace(value, HIDDEN)
    return text


@functools.lru_cache(maxsize=1)
def _secret_variables(names: tuple[str, ...]) -> list[str]:
    return [name for name in names if re.fullmatch(rf"{_NAME}|.+_token", name.lower())]


def hide_setting(key: object, value: Any, siblings: Container[Any]) -> Any:
    """The `value` of `key` as it may be stored. `siblings` has the other keys of their mapping."""
    if not isinstance(value, str) or not value:
        return value
    is_secret = re.fullmatch(_NAME, str(key).lower()) or (key == "key" and "secret" in siblings)
    return HIDDEN if is_secret and not re.match(_NO_SECRET, value.lower()) else hide_credentials(value)


def path_error(number: int, cause: str, path: str) -> OSError:
    """The kind of OSError that goes with the errno `number`, without the credentials of `path`."""
    return OSError(number, hide_credentials(cause), hide_credentials(path))


@functools.cache
def guard_logs() -> None:
    """Hide credentials in the log records of toolkit and its web client, whose handlers may be anybody's."""
    import logging

    make = logging.getLogRecordFactory()

    def make_guarded(*args: Any, **options: Any) -> logging.LogRecord:
        record = make(*args, **options)
        if str(record.name).partition(".")[0] in ("toolkit", "urllib3"):
            try:
                message = record.getMessage()
            except (TypeError, ValueError):  # The handler reports a message that does not fit its values.
                return record
            if (hidden := hide_credentials(message)) != message:
                record.msg, record.args = hidden, ()
        return record

    logging.setLogRecordFactory(make_guarded)
