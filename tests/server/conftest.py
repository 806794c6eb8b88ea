"""A model that can answer for ever, its adapters, certificates, and servers with TLS or without."""

import shutil
import ssl
import subprocess

import pytest

import tiny
from server import lora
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


@pytest.fixture(scope="session")
def adapters(chat_model, tmp_path_factory):
    """A folder of the adapters a to d, and `large`, whose rank is far higher."""
    folder = tmp_path_factory.mktemp("adapters")
    for seed, name in enumerate("abcd"):
        lora.save_adapter(chat_model, folder / name, seed)
    lora.save_adapter(chat_model, folder / "large", 9, rank=64)
    return folder


@pytest.fixture(scope="session")
def answers(build, long_model, adapters):
    """What each adapter says on a server that evicts and caches nothing; "tiny" is the model."""
    names = [*"abcd", "large"]
    flags = ["--served-model-name=tiny", "--no-enable-prefix-caching"]
    with Server(build, long_model, *flags, *lora.modules(adapters, names)) as server:
        said = {name: lora.ask(server, name) for name in [*names, "tiny"]}
    assert len({str(answer) for answer in said.values()}) == len(said)
    return said
