"""Prefill and decode servers, and the router's part between them."""

import json

from cluster.processes import NO_LEAK_CHECK, eventually
from serving import Server


def start(build, folder, role, *flags, env=None, launcher=(), lease=None, **config):
    """With no role, the server gets no --kv-transfer-config."""
    if lease:
        config["kv_connector_extra_config"] = {"kv_lease_duration": lease}
    if role:
        config = {"kv_connector": "NixlConnector", "kv_role": f"kv_{role}", **config}
        flags = ["--kv-transfer-config", json.dumps(config), *flags]
    if not (folder / "tokenizer.json").exists():
        flags = ["--skip-tokenizer-init", *flags]
    env = {**(NO_LEAK_CHECK if "-tp" in flags else {}), **(env or {})}
    return Server(build, folder, *flags, env=env, launcher=launcher)


def lend(prefill, body, path="/v1/completions"):
    """The first step. Returns the body for the second."""
    first = {**body, "max_tokens": 1, "stream": False, "stream_options": None}
    answer = prefill.post(path, {**first, "kv_transfer_params": {"do_remote_decode": True}})
    return {**body, "kv_transfer_params": answer["kv_transfer_params"]}


class Routed:
    """Stands where a test expects one server."""

    def __init__(self, prefill, decode):
        self.prefill, self.decode = prefill, decode

    def post(self, path, body):
        return self.decode.post(path, lend(self.prefill, body, path))


def tokens_from(server, source):
    return server.metric("prompt_tokens_by_source_total", label=f'source="{source}"')


def failures_of(server):
    return server.metric("nixl_num_failed_transfers_total")


def leases_of(server):
    return server.metric("kv_leases", "samewise")


def wait_until_empty(*servers):
    for server in servers:
        eventually(lambda s=server: s.metric("num_requests_waiting") == 0)
        eventually(lambda s=server: s.metric("kv_cache_usage_perc") == leases_of(s) == 0)
