"""Finding credentials as boto3 does, and turning its errors into `OSError`s that hold no secret."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

ATTEMPTS = 6
_ERRNOS = {
    "404": errno.ENOENT,
    "NoSuchKey": errno.ENOENT,
    "NoSuchBucket": errno.ENOENT,
    "403": errno.EACCES,
    "AccessDenied": errno.EACCES,
    "PreconditionFailed": errno.EEXIST,
    "NotImplemented": errno.ENOSYS,
}
_SIGN_IN = "Run `aws sso login`"
_REMEDIES = {
    "NoCredentialsError": "Set AWS_PROFILE, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY",
    "ProfileNotFound": "AWS_PROFILE names a profile that this machine's AWS files lack",
    "CredentialRetrievalError": "Run the profile's credential_process by hand to see why it fails",
    "ExpiredToken": "Renew the credentials",
    "SSOTokenLoadError": _SIGN_IN,
    "TokenRetrievalError": _SIGN_IN,
    "UnauthorizedSSOTokenError": _SIGN_IN,
    "SSLError": "If the server has a private certificate, set AWS_CA_BUNDLE",
}


def new_session(address: str | None = None) -> Any:
    """Return a boto3 session that has looked for its credentials. `address` is for the error."""
    import boto3

    with finding_credentials(address):
        # boto3 reads only AWS_DEFAULT_REGION, while the other SDKs and the AWS CLI prefer AWS_REGION.
        session = boto3.Session(region_name=os.environ.get("AWS_REGION") or None)
        session.get_credentials()
    return session


def new_client(session: Any, **options: object) -> Any:
    from botocore.config import Config

    retries = {"mode": "standard", "total_max_attempts": ATTEMPTS}
    try:
        return session.client("s3", config=Config(retries=retries, **options))
    except ValueError:  # its text quotes the endpoint, which may hold a password
        raise OSError(errno.EINVAL, "S3: the endpoint or the region in the AWS settings is invalid") from None


@contextmanager
def without_secrets(address: str | None) -> Iterator[None]:
    """Pass on only the code of boto3's errors, since their text may quote a key or a signed URL."""
    try:
        yield
    except Exception as error:
        if not _is_botos(error):
            raise
        reply = getattr(error, "response", None)
        code = reply["Error"].get("Code", "") if isinstance(reply, dict) else type(error).__name__
        if getattr(error, "operation_name", "").startswith(("AssumeRole", "GetRoleCredentials")):
            code = f"{code} when assuming the role"
        raise _error(code, address) from None


@contextmanager
def finding_credentials(address: str | None) -> Iterator[None]:
    """Act like `without_secrets`, and also catch a `credential_process` that is missing or prints no JSON."""
    with without_secrets(address):
        try:
            yield
        except (OSError, ValueError, RuntimeError) as error:
            if _is_botos(error):
                raise
            raise _error("CredentialRetrievalError", address) from None


def _is_botos(error: Exception) -> bool:
    return type(error).__module__.startswith(("botocore", "boto3", "s3transfer", "urllib3"))


def _error(code: str, address: str | None) -> OSError:
    remedy = f" ({_REMEDIES[code]})" if code in _REMEDIES else ""
    return OSError(_ERRNOS.get(code, errno.EIO), f"S3: {code}{remedy}", address)
