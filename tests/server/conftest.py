"""A model that can answer for ever, certificates, and servers with and without TLS."""

import shutil
import ssl
import subprocess

import pytest

import tiny
from server.wire import LONG
from serving import Server


@pytest.fixture(scope="session")
def long_model(chat_model, tmp_path_factory):
    folder = shutil.copytree(chat_model, tmp_path_factory.mktemp("long"), dirs_exist_ok=True)
    tiny.edit_json(folder / "config.json", max_position_embeddings=LONG + 100)
    return folder


@pytest.fixture(scope="session")
def pem(tmp_path_factory):
    """A folder of NAME.crt and NAME.key, each self-signed. locked.key has a password."""
    folder = tmp_path_factory.mktemp("pem")
    for name in "server", "client", "stranger", "locked":
        command = (
            f"openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN={name} "
            f"-addext subjectAltName=DNS:localhost -keyout {name}.key -out {name}.crt "
            + ("-passout pass:secret" if name == "locked" else "-noenc")
        )
        subprocess.run(command.split(), cwd=folder, check=True, capture_output=True)
    return folder


@pytest.fixture
def serve(build, long_model):
    return lambda *flags, **options: Server(build, long_model, "--threads=1", *flags, **options)


@pytest.fixture
def serve_tls(serve, pem):
    identity = [f"--ssl-certfile={pem}/server.crt", f"--ssl-keyfile={pem}/server.key"]
    return lambda *flags: serve(
        *identity, *flags, tls=ssl.create_default_context(cafile=pem / "server.crt")
    )


@pytest.fixture(params=["serve", "serve_tls"], ids=["plain", "tls"])
def serve_either(request):
    return request.getfixturevalue(request.param)
