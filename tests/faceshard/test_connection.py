"""The ways to give credentials, region and endpoint, against a loopback mock of S3, STS and SSO."""

import hashlib
import http.server
import json
import multiprocessing
import os
import pickle
import re
import socket
import threading
import traceback
from concurrent.futures import ProcessPoolExecutor
from datetime import UTC, datetime, timedelta
from operator import itemgetter
from urllib.parse import parse_qs, urlsplit

import pytest

import faceshard
from benchmarks.written import write_dataset
from faceshard.schemas.shape import Shape
from faceshard.store import connection
from faceshard.workers.storage import s3
from faceshard.workers.storage.locate import open_store
from tests.faceshard.made import face

PLACE, REGION, SECRET = "s3://bucket/dataset", "eu-north-1", "secret-never-to-be-seen"
ROLE = "arn:aws:iam::111122223333:role/reader"


def soon():
    """Return an expiry so near that the credentials are due for renewal."""
    return datetime.now(UTC) + timedelta(seconds=50)


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `server.folder` to the key `server.key` in `REGION`, and gives that key as STS and SSO do."""

    def reply(self, status, data=b"", **headers):
        self.send_response_only(status)
        for name, value in (headers | {"Content-Length": len(data)}).items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(data * (self.command != "HEAD"))

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        keys = {"AccessKeyId": self.server.key, "SecretAccessKey": SECRET, "SessionToken": SECRET}
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in keys.items())
        result = f"<Credentials>{fields}<Expiration>{soon().isoformat()}</Expiration></Credentials>"
        self.reply(200, f"<Response><AssumeRoleResult>{result}</AssumeRoleResult></Response>".encode())

    def do_GET(self):
        address, server = urlsplit(self.path), self.server
        if address.path == "/federation/credentials":
            keys = {"accessKeyId": server.key, "secretAccessKey": SECRET, "sessionToken": SECRET}
            keys["expiration"] = int(soon().timestamp() * 1000)
            return self.reply(200, json.dumps({"roleCredentials": keys}).encode())
        server.asked.append((self.headers["Host"], self.path))
        signed = re.search(r"Credential=(\w+)/\d+/([\w-]+)", self.headers.get("Authorization", ""))
        if signed and signed[2] != REGION:
            error = f"<Error><Code>AuthorizationHeaderMalformed</Code><Region>{REGION}</Region></Error>"
            return self.reply(400, error.encode(), x_amz_bucket_region=REGION)
        if (signed and signed[1]) != server.key:
            return self.reply(403, b"<Error><Code>AccessDenied</Code></Error>")
        if prefix := parse_qs(address.query).get("prefix"):
            keys = (path.relative_to(server.folder) for path in (server.folder / prefix[0]).iterdir())
            listed = "".join(f"<Contents><Key>{each}</Key></Contents>" for each in keys)
            return self.reply(200, f"<ListBucketResult>{listed}</ListBucketResult>".encode())
        key = address.path.removeprefix("/bucket").lstrip("/")
        data = (server.folder / key).read_bytes() if key else b""
        if span := re.findall(r"\d+", self.headers.get("Range", "")):
            part = data[int(span[0]) : int(span[1]) + 1]
            return self.reply(206, part, Content_Range=f"bytes {'-'.join(span)}/{len(data)}")
        return self.reply(200, data, ETag='"1"')

    do_HEAD = do_GET


@pytest.fixture
def aws(out, tmp_path, monkeypatch):
    """The mock, with a dataset of three faces. `aws.configure(text)` writes the profile `lab`."""
    write_dataset(out, Shape(), [{"faces": [face("a", frame, 0) for frame in range(3)]}], {})
    for name in [name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")]:
        monkeypatch.delenv(name)
    resolve, arrow = socket.getaddrinfo, connection.fs.S3FileSystem

    def resolve_loopback(host, *rest, **options):
        assert host in ("127.0.0.1", "bucket.localhost")
        return resolve("127.0.0.1", *rest, **options)

    def arrow_on_loopback(**options):
        assert urlsplit(options["endpoint_override"]).hostname in ("127.0.0.1", "localhost")
        return arrow(**options)

    monkeypatch.setattr(socket, "getaddrinfo", resolve_loopback)
    monkeypatch.setattr(connection.fs, "S3FileSystem", arrow_on_loopback)
    monkeypatch.setattr(connection, "_CHECK_SECONDS", 0)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        server.folder, server.asked, server.url = tmp_path, [], f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("HOME", str(tmp_path))
        settings = {"EC2_METADATA_DISABLED": "true", "PROFILE": "lab", "REGION": "us-west-2"}
        for name, value in (
            settings | {"ENDPOINT_URL_STS": server.url, "ENDPOINT_URL_SSO": server.url}
        ).items():
            monkeypatch.setenv(f"AWS_{name}", value)
        (files := tmp_path / ".aws").mkdir()
        for provider in ("tokens.SSOTokenProvider", "credentials.SSOProvider"):  # they read HOME on import
            monkeypatch.setattr(f"botocore.{provider}._SSO_TOKEN_CACHE_DIR", str(files))

        def rotate(key):
            """Refuse every key but a new one, which each provider now gives."""
            server.key = key
            keys = {"Version": 1, "AccessKeyId": key, "SecretAccessKey": SECRET, "SessionToken": SECRET}
            (files / "keys.json").write_text(json.dumps(keys | {"Expiration": soon().isoformat()}))
            (files / "keys").write_text(f"[lab]\naws_access_key_id={key}\naws_secret_access_key={SECRET}\n")

        def configure(text, endpoint="endpoint_url = {url}\n"):
            filled = f"[profile lab]\n{endpoint}{text}".format(url=server.url, files=files)
            (files / "config").write_text(filled)

        server.rotate, server.configure = rotate, configure
        rotate("FIRST")
        s3.client.cache_clear()
        yield server
        s3.client.cache_clear()
        server.shutdown()


@pytest.fixture
def keys(aws, monkeypatch):
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", aws.key)
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)


@pytest.fixture(params=["with boto3", "without boto3"])
def install(request, monkeypatch):
    if request.param == "without boto3":
        monkeypatch.setattr(connection, "find_spec", lambda name: None)


def frames():
    return faceshard.open(PLACE).table("faces", ["frame"])["frame"].to_pylist()


PROVIDERS = {
    "file": "",
    "process": "credential_process = cat {files}/keys.json",
    "role": f"role_arn = {ROLE}\nsource_profile = me\n"
    f"[profile me]\naws_access_key_id = ME\naws_secret_access_key = {SECRET}",
    "sso": "sso_session = work\nsso_account_id = 111122223333\nsso_role_name = reader\n"
    "[sso-session work]\nsso_region = us-east-1\nsso_start_url = {url}",
}


@pytest.mark.parametrize("provider", PROVIDERS)
def test_the_reader_signs_in_as_a_build_does_and_outlasts_its_keys(aws, tmp_path, monkeypatch, provider):
    aws.configure(PROVIDERS[provider])
    if provider == "file":
        monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / ".aws/keys"))
    token = tmp_path / f".aws/{hashlib.sha1(b'work').hexdigest()}.json"
    token.write_text(json.dumps({"accessToken": SECRET, "expiresAt": "2200-01-01T00:00:00Z"}))
    assert open_store(PLACE).read("__store/versions/1.json").startswith(b"{")

    dataset = faceshard.open(PLACE)
    faces, table = faceshard.Faces(dataset), dataset.faces
    assert faces[0]["frame"] == 0  # its shard is now open
    aws.rotate("SECOND")
    assert faces[2]["frame"] == 2
    aws.rotate("THIRD")
    assert table.to_table(["frame"])["frame"].to_pylist() == [0, 1, 2]
    assert SECRET.encode() not in pickle.dumps((dataset, faces, table))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_find_credentials_of_their_own(aws, start):
    aws.configure(PROVIDERS["process"])
    faces = faceshard.Faces(PLACE)
    assert faces[0]["frame"] == 0
    aws.rotate("SECOND")
    with ProcessPoolExecutor(1, multiprocessing.get_context(start)) as worker:
        assert worker.submit(itemgetter(1), faces).result(60)["frame"] == 1


@pytest.mark.parametrize(
    "endpoint",
    [
        "endpoint_url = {url}\n",
        "endpoint_url = http://127.0.0.1:0\nservices = own\n[services own]\ns3 =\n  endpoint_url = {url}\n",
    ],
)
def test_the_profile_gives_the_endpoint_and_the_bucket_its_region(aws, keys, install, endpoint):
    aws.configure("", endpoint)
    assert frames() == [0, 1, 2]
    assert SECRET.encode() not in pickle.dumps(faceshard.open(PLACE).faces)


def test_the_bucket_may_be_part_of_the_host(aws, keys, install):
    aws.configure(
        "s3 =\n  addressing_style = virtual", f"endpoint_url = http://localhost:{aws.server_port}\n"
    )
    assert frames() == [0, 1, 2]
    assert {host for host, _ in aws.asked} == {f"bucket.localhost:{aws.server_port}"}


def test_every_request_goes_through_the_proxy(aws, keys, install, monkeypatch):
    aws.configure("")
    monkeypatch.setenv("http_proxy", aws.url.replace("//", f"//me:{SECRET}@"))
    assert frames() == [0, 1, 2]
    assert all(path.startswith(aws.url) for _, path in aws.asked)  # a proxy is given the whole address
    assert SECRET.encode() not in pickle.dumps(faceshard.open(PLACE).faces)


def test_a_public_bucket_needs_no_credentials(aws, install):
    aws.configure("")
    aws.key = None
    assert frames() == [0, 1, 2]


def test_a_refusal_without_boto3_names_the_extra(aws, keys, monkeypatch):
    monkeypatch.setattr(connection, "find_spec", lambda name: None)
    aws.configure("")
    aws.rotate("SECOND")
    with pytest.raises(OSError, match=r"ACCESS_DENIED.*s3 extra"):
        frames()


@pytest.mark.parametrize(
    ("profile", "remedy"),
    [
        (f"credential_process = sh -c 'echo {SECRET} >&2; exit 1'", "credential_process by hand"),
        (f"credential_process = echo {SECRET}", "credential_process by hand"),
        ("credential_process = {files}/absent", "credential_process by hand"),
        (PROVIDERS["sso"], "aws sso login"),
        (f"aws_secret_access_key {SECRET}", "ConfigParseError"),
    ],
    ids=["fails", "prints no JSON", "is missing", "signed out", "broken file"],
)
def test_a_failure_to_sign_in_names_the_remedy_and_no_secret(aws, profile, remedy):
    aws.configure(profile)
    for attempt in (frames, open_store(PLACE).is_dataset):
        with pytest.raises(OSError, match=remedy) as raised:
            attempt()
        assert SECRET not in "".join(traceback.format_exception(raised.value))
