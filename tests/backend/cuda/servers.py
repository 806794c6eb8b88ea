"""Starts servers on either device, and measures how far their answers lie apart."""

import numpy as np
import pytest

from serving import Server

TOLERANCE = 1e-3
CACHE_BYTES = 32 << 20

# On the emulator, this is the GPU with the least shared memory. A real one ignores it.
AMPERE = {"SAMEWISE_EMULATOR": "capability=86"}


def start(build, folder, *flags, device="cuda", env=None, launcher=()):
    """The cache is small, so that many servers can share a GPU. Later flags override ours."""
    ours = [f"--device={device}", f"--kv-cache-memory-bytes={CACHE_BYTES}", "--threads=2"]
    if not (folder / "tokenizer.json").exists():
        ours.append("--skip-tokenizer-init")
    return Server(build, folder, *ours, *flags, env=env, launcher=launcher)


def cases(names, quick, grouped=False):
    """Parameters of which only the `quick` ones always run. A group's tests share a process, and
    only the first group is not slow."""
    assert set(quick) <= set(names)

    def marks(name):
        group = [pytest.mark.xdist_group(name)] if grouped else []
        group += [pytest.mark.slow] if grouped and name != quick[0] else []
        return group if name in quick else [*group, pytest.mark.thorough]

    return [pytest.param(name, marks=marks(name)) for name in names]


def scores_of(server, prompt, steps):
    """Returns the prompt and a greedy answer together, and [tokens - 1][1 + 20] logprobs: each
    next token's, and the best ones. Sorted logprobs move no further than the logprobs do."""
    request = {"prompt": prompt, "max_tokens": steps, "temperature": 0, "ignore_eos": True}
    options = {"echo": True, "logprobs": 20, "return_tokens_as_token_ids": True}
    body = {**request, **options, "return_token_ids": True}
    (choice,) = server.post("/v1/completions", body)["choices"]
    rows = zip(
        *(choice["logprobs"][k][1:] for k in ("token_logprobs", "top_logprobs")), strict=True
    )
    scores = [[own, *sorted(top.values(), reverse=True)[:20]] for own, top in rows]
    return prompt + choice["token_ids"], np.array(scores)


def scores_given(server, ids):
    return scores_of(server, ids, 1)[1][:-1]


def row_errors(scores, exact):
    assert scores.shape == exact.shape
    return np.sqrt(np.square(scores - exact).mean(-1))


def assert_rounds_like(ours, peer, exact, factor):
    """Rounding to 16 bits has no bound worth the name, so `peer`, which rounds too, is the measure.
    A quartile is compared, since other experts can throw any single row far off."""
    errors = [np.quantile(row_errors(run, exact), 0.75) for run in (ours, peer)]
    print("upper quartile of the error: {:.1e}, against {:.1e}".format(*errors))
    assert errors[0] < factor * errors[1]
