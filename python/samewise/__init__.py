"""vLLM's offline interface, over libsamewise."""

from samewise import _native
from samewise._engine import LLMEngine
from samewise._engine_args import EngineArgs
from samewise._llm import LLM
from samewise._metrics import Counter, Gauge, Histogram, Metric, Vector
from samewise._native import RequestError
from samewise._outputs import (
    ClassificationOutput,
    ClassificationRequestOutput,
    CompletionOutput,
    EmbeddingOutput,
    EmbeddingRequestOutput,
    Logprob,
    PoolingOutput,
    PoolingRequestOutput,
    RequestOutput,
    ScoringOutput,
    ScoringRequestOutput,
)
from samewise._params import (
    LoRARequest,
    PoolerConfig,
    PoolingParams,
    RequestOutputKind,
    SamplingParams,
    StructuredOutputsParams,
)
from samewise._requests import PromptType, TextPrompt, TokensPrompt
from samewise._tokenizer import Tokenizer

__all__ = [
    "ClassificationOutput",
    "ClassificationRequestOutput",
    "CompletionOutput",
    "Counter",
    "EmbeddingOutput",
    "EmbeddingRequestOutput",
    "EngineArgs",
    "Gauge",
    "Histogram",
    "LLM",
    "LLMEngine",
    "LoRARequest",
    "Logprob",
    "Metric",
    "PoolerConfig",
    "PoolingOutput",
    "PoolingParams",
    "PoolingRequestOutput",
    "PromptType",
    "RequestError",
    "RequestOutput",
    "RequestOutputKind",
    "SamplingParams",
    "ScoringOutput",
    "ScoringRequestOutput",
    "StructuredOutputsParams",
    "TextPrompt",
    "Tokenizer",
    "TokensPrompt",
    "Vector",
]

__version__ = _native.version()
