"""`--profile`."""

import re

import pytest

from serving import Server

ROW = re.compile(r"  (\S.*?) +([\d.]+) +(\d+\.\d)%(?: +([\d.]+) +([\d.]+) +\d+% of (\w+))?$", re.M)
REQUEST = {"prompt": list(range(5, 45)), "max_tokens": 9, "ignore_eos": True, "seed": 1}


def answer(server):
    return server.post("/v1/completions", {**REQUEST, "logprobs": 2})["choices"]


@pytest.mark.unsanitized
def test_the_tables_account_for_each_step_and_change_no_bit(build, chat_model, server):
    with Server(build, chat_model, "--profile", "--threads=1") as profiled:
        assert answer(profiled) == answer(server)
    reading, decoding = profiled.log.split("steps that ")[1:]
    assert reading.startswith("read prompts: 1, of 40.0 tokens each")
    assert decoding.startswith("only decode: 8, of 1.0 tokens each")

    rows = {name: figures for name, *figures in ROW.findall(decoding)}
    assert sum(float(figures[1]) for figures in rows.values()) == pytest.approx(100, abs=1)
    assert {"sampler", "outside the kernels", "norm input_layernorm"} <= rows.keys()
    assert all(rows[name][4] for name in ("head", "attention self_attn", "linear mlp.down_proj"))
    assert "outside the kernels" not in reading, "waiting for a request is no part of a step"
