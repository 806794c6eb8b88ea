"""Asks Qwen2.5-Omni about a video and its sound: yours, or a square and a rising tone.

python examples/omni_video_with_sound.py [--model MODEL] [FILE]
"""

import argparse
from pathlib import Path

import numpy as np

from samewise import LLM, SamplingParams

PROMPT = (
    "<|im_start|>user\n<|vision_bos|><|VIDEO|><|vision_eos|>"
    "What do you see and hear?<|im_end|>\n<|im_start|>assistant\n"
)

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Qwen/Qwen2.5-Omni-3B")
parser.add_argument("file", nargs="?", type=Path)
arguments = parser.parse_args()

frames = np.zeros((8, 112, 224, 3), np.uint8)
for index, frame in enumerate(frames):
    frame[42:70, 28 * index : 28 * (index + 1)] = (255, 0, 0)
rate = 16000
seconds = np.arange(4 * rate) / rate
samples = 0.3 * np.sin(2 * np.pi * (300 + 100 * seconds) * seconds)

# A file brings its own sound.
media = {"video": arguments.file} if arguments.file else {"video": frames, "audio": (samples, rate)}

with LLM(arguments.model) as llm:
    prompt = {
        "prompt": PROMPT,
        "multi_modal_data": media,
        "mm_processor_kwargs": {"fps": 2, "use_audio_in_video": True},
    }
    (output,) = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=100))
print(output.outputs[0].text)
