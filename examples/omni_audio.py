"""Asks Qwen2.5-Omni about a sound: yours, or a tone.

python examples/omni_audio.py [--model MODEL] [FILE]
"""

import argparse
from pathlib import Path

import numpy as np

from samewise import LLM, SamplingParams

PROMPT = (
    "<|im_start|>user\n<|audio_bos|><|AUDIO|><|audio_eos|>"
    "What do you hear?<|im_end|>\n<|im_start|>assistant\n"
)

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Qwen/Qwen2.5-Omni-3B")
parser.add_argument("file", nargs="?", type=Path)
arguments = parser.parse_args()

rate = 44100
samples = 0.3 * np.sin(2 * np.pi * 440 * np.arange(2 * rate) / rate)

with LLM(arguments.model) as llm:
    prompt = {"prompt": PROMPT, "multi_modal_data": {"audio": arguments.file or (samples, rate)}}
    (output,) = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=100))
print(output.outputs[0].text)
