"""Names from users' files, made safe to print."""


def printable(text: str) -> str:
    """`text` with escapes in place of the characters that could steer a terminal."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)
