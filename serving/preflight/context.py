"""How long a request may be, worked out from a config as vLLM 0.36 does."""

from dataclasses import dataclass
from typing import Any

from specwatch.serving.preflight.fields import factor, section, size, text_section

_LENGTH_KEYS = (
    "max_position_embeddings",
    "n_positions",
    "max_seq_len",
    "seq_length",
    "max_target_positions",
    "max_sequence_length",
    "max_seq_length",
    "seq_len",
)
_YARN = ("yarn", "deepseek_yarn", "deepseek_llama_scaling")
_LONGROPE = ("longrope", "su")
_FACTOR_IS_IN_THE_LENGTH = (*_YARN, *_LONGROPE, "llama3", "proportional")
_EXTENSIBLE = ("default", "mrope", "linear", "llama3", "ntk", "proportional")


@dataclass(frozen=True)
class ContextLengths:
    """In tokens. What a config does not say is None."""

    longest: int | None = None
    """The largest max_model_len that is accepted."""
    default: int | None = None
    """The max_model_len where none is given."""
    yarn: int | None = None
    """The positions that YaRN covers: the original length times the factor."""
    extensible: bool = True
    """Whether a head can be given more positions without a change to those that it has."""


def context_of(values: dict[str, Any]) -> ContextLengths:
    text = text_section(values)
    ropes = _ropes(text)
    lengths = filter(None, (size(text, key) for key in _LENGTH_KEYS))
    longest = size(text, "model_max_length") or min(lengths, default=None)
    factors = [
        n for kind, rope in ropes if kind not in _FACTOR_IS_IN_THE_LENGTH and (n := factor(rope))
    ]
    if longest and factors and "gemma3" not in str(text.get("model_type")):
        longest = int(longest * factors[-1])
    is_longrope = any(kind in _LONGROPE for kind, _ in ropes)
    original = size(text, "original_max_position_embeddings") if is_longrope else None
    yarn = [_yarn_positions(rope, longest) if kind in _YARN else 0 for kind, rope in ropes]
    extensible = all(kind in _EXTENSIBLE for kind, _ in ropes)
    return ContextLengths(longest, original or longest, min(yarn) or None, extensible)


def _ropes(text: dict[str, Any]) -> list[tuple[str, dict[str, Any]]]:
    """The kind and the parameters of RoPE, once or for each type of layer."""
    stated = section(text, "rope_scaling") or section(text, "rope_parameters")
    ropes = [rope for key in stated if (rope := section(stated, key))] or [stated]
    return [
        (str(rope.get("rope_type") or rope.get("type") or "default").strip().lower(), rope)
        for rope in ropes
    ]


def _yarn_positions(rope: dict[str, Any], length: int | None) -> int:
    original = size(rope, "original_max_position_embeddings") or length
    return int((original or 0) * (factor(rope) or 0))
