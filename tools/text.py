"""Files are handled as text, yet keep their bytes, whatever their encoding."""

import re


def encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")


def decode(data: bytes) -> str:
    return data.decode(errors="surrogateescape")


def printable(text: str) -> str:
    """Bytes that are not UTF-8 survive in files and patches, but JSON and terminals get a replacement mark."""
    return re.sub("[\ud800-\udfff]", "\ufffd", text)
