"""The reader's connection to S3.

Arrow's client does all the reading, because it is fast and needs no boto3. But it understands fewer of AWS's
settings than boto3, with which the dataset was written. So where boto3 is installed, it makes one request,
and Arrow is given that request's endpoint, region and credentials.
"""

import configparser
import os
import re
import threading
import time
from contextlib import suppress
from importlib.util import find_spec
from typing import Any
from urllib.parse import unquote, urlsplit

from pyarrow import fs

from faceshard.store import aws, layout

_CHECK_SECONDS = 1.0
_RENEW_SECONDS = 600  # credentials are replaced this long before they expire
_TIMEOUT_SECONDS = 60  # as in boto3; Arrow's own 1 s and 3 s are too short for a busy link
_KEYS_FILE = "shared-credentials-file"
_DEFAULT_REGION = "us-east-1"


class Connection:
    """One process's way to a dataset on S3. It connects on first use, and threads may share it."""

    def __init__(self, location: str) -> None:
        self._location = location
        self._bucket, _, self._prefix = f"{location}/".removeprefix("s3://").partition("/")
        self._lock = threading.Lock()
        self._system: fs.S3FileSystem | None = None
        self._route: dict[str, Any] = {}
        self._keys: _Keys | None = None
        self.uses_boto3, self.renewals = False, 0

    @property
    def holds_secrets(self) -> bool:
        """Whether the file system was handed keys or a proxy's address, which its pickle would contain."""
        return bool(self._keys or self._route.get("proxy_options"))

    def system(self) -> fs.S3FileSystem:
        """Return the file system. It is a new object whenever the credentials have been renewed."""
        with self._lock:
            if self._system is None:
                self._route = self._route_of_boto3() or self._route_of_settings()
                self._system = self._open()
            elif self._keys and self._keys.renew():
                self._system, self.renewals = self._open(), self.renewals + 1
            return self._system

    def _open(self) -> fs.S3FileSystem:
        return fs.S3FileSystem(
            connect_timeout=_TIMEOUT_SECONDS,
            request_timeout=_TIMEOUT_SECONDS,
            retry_strategy=fs.AwsStandardS3RetryStrategy(aws.ATTEMPTS),
            **self._route,
            **(self._keys.options if self._keys else {}),
        )

    def _route_of_boto3(self) -> dict[str, Any] | None:
        """Return Arrow's options for where boto3 sends a request, or None without boto3 or credentials."""
        if not _has_boto3() or not (found := (session := aws.new_session(self._location)).get_credentials()):
            return None
        from botocore.httpsession import get_cert_path

        client, sent = aws.new_client(session), []
        client.meta.events.register("before-send.s3.ListObjectsV2", lambda request, **_: sent.append(request))
        with suppress(FileNotFoundError), aws.without_secrets(self._location):
            client.list_objects_v2(Bucket=self._bucket, Prefix=f"{self._prefix}{layout.VERSIONS}/", MaxKeys=1)
        client.close()
        self.uses_boto3 = True
        self._keys = None if found.method == "env" else _Keys(session, self._location)  # Arrow reads those
        # The last request is the one after any redirect to the bucket's own region.
        url, signature = urlsplit(sent[-1].url), str(sent[-1].headers.get("Authorization"))
        is_virtual = not url.path.endswith(f"/{self._bucket}")
        host = url.netloc.removeprefix(f"{self._bucket}.") if is_virtual else url.netloc
        scope = re.search(r"/\d{8}/([^/]+)/", signature)
        bundle = session._session.get_config_variable("ca_bundle") or os.environ.get("REQUESTS_CA_BUNDLE")
        return {
            "endpoint_override": f"{url.scheme}://{host}{url.path.rpartition('/')[0]}",
            "force_virtual_addressing": is_virtual,
            "region": scope[1] if scope else client.meta.region_name,
            "tls_ca_file_path": get_cert_path(bundle or True),
            "proxy_options": _proxy(sent[-1].url),
        }

    def _route_of_settings(self) -> dict[str, Any]:
        """Return Arrow's options from the variables and the profile, with the bucket's own region."""
        profile, s3 = _profile()

        def setting(name: str) -> str | None:
            return os.environ.get(f"AWS_{name.upper()}") or profile.get(name)

        endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
        endpoint = endpoint or s3.get("endpoint_url") or profile.get("endpoint_url")
        if (setting("ignore_configured_endpoint_urls") or "").lower() == "true":
            endpoint = None
        region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or profile.get("region")
        self._route = {
            "endpoint_override": endpoint,
            "force_virtual_addressing": _nested(profile.get("s3", "")).get("addressing_style") == "virtual",
            "region": region or _DEFAULT_REGION,
            "tls_ca_file_path": setting("ca_bundle"),
            "proxy_options": _proxy(endpoint or "https://s3.amazonaws.com"),
        }
        try:
            self._open().get_file_info(self._bucket)
        except OSError as error:  # Arrow follows no redirect, but it names the region that S3 gave
            if own := re.search(r"bucket is located in '([\w-]+)'", str(error)):
                return self._route | {"region": own[1]}
        return self._route


class _Keys:
    """A session's credentials as Arrow's options, kept up to date."""

    def __init__(self, session: Any, location: str) -> None:
        self._session, self._location = session, location
        self._credentials, self._checked = session.get_credentials(), time.monotonic()
        self.options = self._current()

    def renew(self) -> bool:
        """Replace keys that are about to expire or that changed in their file. Return whether any were."""
        if time.monotonic() - self._checked < _CHECK_SECONDS:
            return False
        before = self.options
        if self._credentials.method == _KEYS_FILE:  # sign-in tools put temporary keys there
            file = self._session._session.get_component("credential_provider").get_provider(_KEYS_FILE)
            with suppress(OSError), aws.without_secrets(self._location):  # it may be half written
                self._credentials = file.load() or self._credentials
            self.options = self._current()
        elif hasattr(self._credentials, "refresh_needed") and self._credentials.refresh_needed(
            _RENEW_SECONDS
        ):
            self.options = self._current()
        self._checked = time.monotonic()
        return self.options != before

    def _current(self) -> dict[str, str | None]:
        with aws.finding_credentials(self._location):
            keys = self._credentials.get_frozen_credentials()
        return {"access_key": keys.access_key, "secret_key": keys.secret_key, "session_token": keys.token}


def _has_boto3() -> bool:
    """Return whether boto3 is as new as a build needs. Much older ones ignore the endpoint's settings."""
    if not find_spec("boto3"):
        return False
    import boto3

    return tuple(map(int, boto3.__version__.split(".")[:2])) >= (1, 36)


def _profile() -> tuple[dict[str, str], dict[str, str]]:
    """Return the settings of the chosen profile, and those for S3 in its `services` section."""
    name = os.environ.get("AWS_DEFAULT_PROFILE") or os.environ.get("AWS_PROFILE") or "default"
    parser = configparser.RawConfigParser()
    path = os.path.expanduser(os.environ.get("AWS_CONFIG_FILE", "~/.aws/config"))
    try:
        parser.read(path)
    except configparser.Error:  # its text quotes a line, which may hold a key
        raise OSError(f"{path} is not a valid AWS config file.") from None
    sections = {" ".join(title.replace('"', "").split()): dict(parser[title]) for title in parser.sections()}
    profile = sections.get(f"profile {name}") or sections.get("default" if name == "default" else "", {})
    return profile, _nested(sections.get(f"services {profile.get('services')}", {}).get("s3", ""))


def _nested(value: str) -> dict[str, str]:
    """Return the indented settings that make up a value in AWS's config file."""
    return dict(re.findall(r"(\w+)\s*=\s*(\S+)", value))


def _proxy(url: str) -> dict[str, Any] | None:
    """Return the proxy that the environment names for an address. Arrow does not look for one."""
    from urllib.request import getproxies, proxy_bypass  # slow to import

    target = urlsplit(url)
    if not (address := getproxies().get(target.scheme)) or proxy_bypass(target.netloc):
        return None
    proxy = urlsplit(address if "://" in address else f"http://{address}")
    return {
        "scheme": proxy.scheme,
        "host": proxy.hostname,
        "port": proxy.port or (443 if proxy.scheme == "https" else 80),
        "username": unquote(proxy.username or ""),
        "password": unquote(proxy.password or ""),
    }
