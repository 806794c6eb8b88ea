"""Asks Qwen2.5-Omni about a video: yours, or a square that moves.

python examples/omni_video.py [--model MODEL] [FILE]
"""

import argparse
from pathlib import Path

import numpy as np

from samewise import LLM, SamplingParams

PROMPT = (
    "<|im_start|>user\n<|vision_bos|><|VIDEO|><|vision_eos|>"
    "What happens in this video?<|im_end|>\n<|im_start|>assistant\n"
)

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Qwen/Qwen2.5-Omni-3B")
parser.add_argument("file", nargs="?", type=Path)
arguments = parser.parse_args()

frames = np.zeros((8, 112, 224, 3), np.uint8)
for index, frame in enumerate(frames):
    frame[42:70, 28 * index : 28 * (index + 1)] = (255, 0, 0)

with LLM(arguments.model) as llm:
    prompt = {
        "prompt": PROMPT,
        "multi_modal_data": {"video": arguments.file or frames},
        "mm_processor_kwargs": {"fps": 2},
    }
    (output,) = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=100))
print(output.outputs[0].text)
