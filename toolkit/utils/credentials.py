"""Keep the passwords and tokens of addresses out of what is shown and stored."""

import re

HIDDEN = "HIDDEN"

_ADDRESS = r"://[^\s\"'<>\\]+"
_PASSWORD = r"(?<=://)([^/?:@]*:)[^/?]*(?=@)"
_TOKEN = r"(?i)([?&][\w.-]*(?:token|signature|sig|key|keyid|credential|secret|password|auth)=)[^&]*[^&,.:;)]"


def hide_credentials(text: str) -> str:
    """`text` in which each address has lost its password, and the values of parameters such as `token`."""

    def hide(address: re.Match[str]) -> str:
        return re.sub(_TOKEN, rf"\1{HIDDEN}", re.sub(_PASSWORD, rf"\1{HIDDEN}", address[0]))

    return re.sub(_ADDRESS, hide, text) if "://" in text else text
