"""Locations, each of which is a local path or an `s3://` address."""

import os

from faceshard.errors import UsageError


def is_s3(location: str) -> bool:
    return location.startswith("s3://")


def normalised(location: str | os.PathLike[str]) -> str:
    """Return a path as an absolute one, or an address without a slash at its end."""
    text = os.fspath(location)
    scheme, is_address, rest = text.partition("://")
    if not is_address:
        return os.path.abspath(os.path.expanduser(text))
    # Neither message repeats the address, which may hold a secret.
    if scheme.lower() != "s3":
        raise UsageError(f"{scheme}:// addresses are not supported. Give a path or an s3:// address.")
    bucket = rest.partition("/")[0]
    if not bucket or "@" in bucket or ":" in bucket or "?" in rest:
        raise UsageError(
            "Write s3://BUCKET/PREFIX, and give credentials and options by the standard AWS settings."
        )
    return f"s3://{rest.rstrip('/')}"
