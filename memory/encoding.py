"""How a file that a user saved is encoded."""


def encoding_of(start: bytes) -> str:
    """PowerShell's `>` writes UTF-16, and Windows editors may add a mark to UTF-8."""
    return "utf-16" if start.startswith((b"\xff\xfe", b"\xfe\xff")) else "utf-8-sig"
