"""Asks Qwen2.5-Omni about a picture: yours, or a gradient.

python examples/omni_image.py [--model MODEL] [FILE]
"""

import argparse

from PIL import Image

from samewise import LLM, SamplingParams

PROMPT = (
    "<|im_start|>user\n<|vision_bos|><|IMAGE|><|vision_eos|>"
    "What is in this picture?<|im_end|>\n<|im_start|>assistant\n"
)

parser = argparse.ArgumentParser()
parser.add_argument("--model", default="Qwen/Qwen2.5-Omni-3B")
parser.add_argument("file", nargs="?")
arguments = parser.parse_args()

image = Image.open(arguments.file) if arguments.file else Image.radial_gradient("L")

with LLM(arguments.model) as llm:
    prompt = {
        "prompt": PROMPT,
        "multi_modal_data": {"image": image},
        "mm_processor_kwargs": {"max_pixels": 200704},
    }
    (output,) = llm.generate(prompt, SamplingParams(temperature=0, max_tokens=100))
print(output.outputs[0].text)
