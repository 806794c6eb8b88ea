"""Seeds for the parser of command lines and of --config files."""

import textwrap

from flags import test_vllm_flags, test_yaml_file
from fuzz.parts import joined

LINES = [
    test_vllm_flags.GAUDI_FLAGS,
    "-tp 2 -q int8 --max-model-len=4K --no-enable-prefix-caching --kv_cache_memory_bytes 1.5G",
    '--hf-overrides {"a":{"b":1}} --hf-overrides.a.c [1,2] --limit-mm-per-prompt.image 2',
    '--lora-modules a=b {"name":"c","path":"d","base_model_name":"m"} --max-loras 2',
    '--kv-transfer-config {"kv_role":"kv_both","kv_connector_extra_config":{"a":1}}',
    '--speculative-config {"method":"ngram","num_speculative_tokens":3,"prompt_lookup_max":4}',
]
FILES = [
    "max-model-len: 100\nenforce-eager: yes\nlora_modules: [a=b, c=d]\nseed: ~\n",
    "kv-transfer-config: {kv_role: kv_consumer}\nprefill-url: ['http://localhost:1']\n",
    "hf-overrides:\n" + textwrap.indent(test_yaml_file.DOCUMENT, "  "),
    f"hf-overrides.a: [{', '.join(test_yaml_file.SCALARS.split())}]",
]


def flags(fixtures):
    for line in LINES:
        yield joined(None, "\n".join(["m", *line.split()]))
    for file in FILES:
        yield joined(file, "m")
    yield joined("model: m\ndtype: half\n", "--dtype\nfloat32")
