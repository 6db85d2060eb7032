"""Real storage services on a free loopback port. `.ci/services` installs them."""

import base64
import contextlib
import hmac
import http.client
import itertools
import json
import os
import shutil
import socket
import subprocess
import time
from datetime import UTC, datetime
from email.utils import formatdate
from pathlib import Path
from urllib.parse import quote

from gridrun.snapshots.buckets import Bucket, locate
from gridrun.snapshots.buckets.s3_requests import sign
from tests.support import needs

TOOLS = Path(__file__).parents[2] / ".tools"


@contextlib.contextmanager
def minio(folder, *, region=None, address="127.0.0.1"):
    service = S3(free_port(), region or "us-east-1", address)
    variables = {
        "MINIO_ROOT_USER": service.variables["AWS_ACCESS_KEY_ID"],
        "MINIO_ROOT_PASSWORD": service.variables["AWS_SECRET_ACCESS_KEY"],
        "MINIO_UPDATE": "off",
        "MINIO_CALLHOME_ENABLE": "off",
        "MINIO_BROWSER": "off",
        # Lets it use a folder on the root disk.
        "MINIO_CI_CD": "1",
        **({"MINIO_SITE_REGION": region} if region else {}),
    }
    command = [_program("minio", "minio/bin"), "server", "--quiet", "--address", service.host]
    with _running([*command, "data"], Path(folder), variables, service):
        yield service


@contextlib.contextmanager
def azurite(folder):
    service = Azure(free_port())
    command = [
        _program("azurite-blob", "azurite/node_modules/.bin"),
        *("--blobHost", "127.0.0.1", "--blobPort", str(service.port)),
        *("--disableTelemetry", "--skipApiVersionCheck", "--inMemoryPersistence", "--silent"),
    ]
    variables = {
        "AZURITE_ACCOUNTS": f"{Azure.ACCOUNT}:{Azure.KEY}",
        "PATH": f"{TOOLS / 'node/bin'}{os.pathsep}{os.environ['PATH']}",
    }
    with _running(command, Path(folder), variables, service):
        yield service


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class _Service:
    """`put` and `delete` go around obstore, so they take any key that the service takes."""

    def __init__(self, port, address="127.0.0.1"):
        self.port = port
        self.host = f"{address}:{port}"
        self._names = (f"bucket{number}" for number in itertools.count(1))

    def open(self, url):
        return Bucket(locate(url, self.variables), self.variables)

    def put(self, url, data):
        self._request("PUT", quote(url.partition("://")[2]), body=data)

    def delete(self, url):
        self._request("DELETE", quote(url.partition("://")[2]))

    def _send(self, method, target, body, headers):
        with contextlib.closing(http.client.HTTPConnection(self.host, timeout=60)) as connection:
            connection.request(method, target, body, headers)
            answer = connection.getresponse()
            text = answer.read()
        if answer.status >= 300:
            raise ConnectionError(f"{method} {target}: {answer.status} {text!r}")


class S3(_Service):
    def __init__(self, port, region, address):
        super().__init__(port, address)
        self.endpoint = f"http://{self.host}"
        self._region = region
        self.variables = {
            "AWS_ENDPOINT_URL": self.endpoint,
            "AWS_ACCESS_KEY_ID": "dummy-key-id",
            "AWS_SECRET_ACCESS_KEY": "dummy-secret-key",
            "AWS_EC2_METADATA_DISABLED": "true",
        }

    def new_bucket(self, public=False):
        name = next(self._names)
        self._request("PUT", name)
        if public:
            statement = {
                "Effect": "Allow",
                "Principal": {"AWS": ["*"]},
                "Action": ["s3:GetObject", "s3:ListBucket"],
                "Resource": [f"arn:aws:s3:::{name}", f"arn:aws:s3:::{name}/*"],
            }
            policy = {"Version": "2012-10-17", "Statement": [statement]}
            self._request("PUT", f"{name}?policy=", body=json.dumps(policy).encode())
        return f"s3://{name}"

    def _request(self, method, target, body=b""):
        keys = {
            "access_key_id": self.variables["AWS_ACCESS_KEY_ID"],
            "secret_access_key": self.variables["AWS_SECRET_ACCESS_KEY"],
        }
        url = f"{self.endpoint}/{target}"
        headers = sign(method, url, {}, keys, self._region, datetime.now(UTC))
        self._send(method, f"/{target}", body, headers)


class Azure(_Service):
    ACCOUNT = "dummyaccount"
    KEY = base64.b64encode(b"dummy-secret-key").decode()

    def __init__(self, port):
        super().__init__(port)
        self.endpoint = f"http://{self.host}/{self.ACCOUNT}"
        self.variables = {
            "AZURE_STORAGE_CONNECTION_STRING": (
                f"AccountName={self.ACCOUNT};AccountKey={self.KEY};BlobEndpoint={self.endpoint};"
            )
        }

    def new_bucket(self, public=False):
        name = next(self._names)
        access = {"x-ms-blob-public-access": "container"} if public else {}
        self._request("PUT", f"{name}?restype=container", headers=access)
        return f"az://{name}"

    def _request(self, method, target, body=b"", headers=None):
        headers = {
            **(headers or {}),
            "x-ms-blob-type": "BlockBlob",
            "x-ms-date": formatdate(usegmt=True),
            "x-ms-version": "2025-01-05",
        }
        path, _, query = f"/{self.ACCOUNT}/{target}".partition("?")
        lines = [method, "", "", str(len(body) or ""), *[""] * 8]
        lines += [f"{name}:{headers[name]}" for name in sorted(headers)]
        lines += [f"/{self.ACCOUNT}{path}", *([query.replace("=", ":")] if query else [])]
        digest = hmac.digest(base64.b64decode(self.KEY), "\n".join(lines).encode(), "sha256")
        headers["Authorization"] = f"SharedKey {self.ACCOUNT}:{base64.b64encode(digest).decode()}"
        self._send(method, f"/{self.ACCOUNT}/{target}", body, headers)


def _program(name, folder):
    found = shutil.which(name, path=TOOLS / folder) or shutil.which(name)
    return found or needs.missing(name, "run .ci/services")


@contextlib.contextmanager
def _running(command, folder, variables, service):
    """Gives the service `stop`, which kills it, and `start`, which keeps its port and folder."""
    folder.mkdir(parents=True, exist_ok=True)
    log = folder / "service.log"
    variables = {"PATH": os.environ["PATH"], "HOME": str(folder), **variables}
    processes = []

    def start():
        with log.open("ab") as output:
            process = subprocess.Popen(
                command, cwd=folder, env=variables, stdout=output, stderr=subprocess.STDOUT
            )
        processes.append(process)
        deadline = time.monotonic() + 120
        while True:
            try:
                return service.new_bucket()
            except OSError as error:
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"{command[0]} did not start: {log.read_text()}") from error
                time.sleep(0.05)

    def stop():
        for process in processes:
            process.kill()
            process.wait()

    service.start, service.stop = start, stop
    try:
        start()
        yield
    finally:
        stop()
