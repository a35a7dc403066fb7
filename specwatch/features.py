"""Coarse features of a prompt, from which neither its text nor its tokens can be had back.

A vector holds a few dozen levels from 0 to 16: sizes, and the shares that classes of characters
or tokens have. It says nothing of their order, and does not depend on the key. Only a bounded
sample of a prompt is read, so a huge one costs no more than a long one.

Levels do reveal a prompt's script, its rough size and whether it looks like code, and whoever has
a guess at the prompt can check it against them. The keyed hashes reveal which requests repeat one
another, share a system prompt or belong to one conversation.

What a kind means is frozen, because baselines outlive releases. A new definition is a new kind.
"""

import hashlib
import string
from collections.abc import Hashable, Sequence
from functools import lru_cache
from math import sqrt
from typing import Annotated, Any

import msgspec

from specwatch.first_turn import opening_of
from specwatch.tap_messages import PROMPT_HEAD_TOKENS, PROMPT_TAIL_TOKENS

TEXT_KIND = "text-1"
TOKEN_KIND = "token-1"
TOP_LEVEL = 16
LOOPING_REPETITION = 0.6
"""Above it, the end of an output says the same thing more than two and a half times."""

# A share's level goes with its square root, which spreads the small shares out.
_PARTS = 4 * TOP_LEVEL**2
_LEVELS = [int(sqrt(parts / 4) + 0.5) for parts in range(_PARTS + 1)]

_SAMPLE_CHARS = 384
_END_CHARS = 1024
_PREFIX_CHARS = 256
_PREFIX_TOKENS = 64
_MAX_MESSAGES = 16
_MAX_PARTS = 16
_REPETITION_ITEMS = 256
REPETITION_CHARS = 4096
"""How much of the end of a text its repetition is measured on."""
_LONG_WORD_CHARS, _PIECE_CHARS = 16, 4
_END_BYTES, _GRAM_BYTES = 1024, 16
"""About 256 tokens and 4 tokens in any script, which is what `repetition` looks at."""
_SAMPLE_TOKENS, _LEAST_TOKENS = 256, 12
_TOKEN_BUCKETS, _TOKEN_RANGES = 61, 6
RARE_TOKEN_PLACES = slice(_TOKEN_RANGES - 1, _TOKEN_RANGES + 1)
"""Of a `token-1` vector: the shares of the two highest ranges of ids."""
_OUTPUT_TOKENS = 128
_OUTPUT_BITS = range(5, 19)
_CLAMPED_BITS = bytes(min(max(bits, _OUTPUT_BITS[0]), _OUTPUT_BITS[-1]) for bits in range(256))
_RANGE_OF_BITS = [max(0, min(_TOKEN_RANGES - 1, bits // 2 - 3)) for bits in range(65)]

# Classes of UTF-8 bytes. A character beyond ASCII is classed by its first byte.
_CHARACTER_CLASSES = {
    "capitals": string.ascii_uppercase.encode(),
    "digits": string.digits.encode(),
    "spaces": b" \t",
    "lines": b"\n",
    "stops": b".,?!",
    "brackets": b"()[]{}<>",
    "symbols": b"=+*/\\^|&#@~`_;:",
    "quotes": b'"',
    "accents": bytes(range(0xC3, 0xCE)),
    "alphabets": bytes(range(0xCE, 0xE2)),
    "ideographs": bytes(range(0xE3, 0xEE)),
}
TEXT_FIELDS = ("size", "turns", "tools", *_CHARACTER_CLASSES)
"""What each place of a `text-1` vector stands for."""
_CLASS_OF_BYTE = bytes(
    next((n for n, members in enumerate(_CHARACTER_CLASSES.values()) if byte in members), 255)
    for byte in range(256)
)
_UNCLASSED = bytes(byte for byte in range(256) if _CLASS_OF_BYTE[byte] == 255)
_CLASS_NUMBERS = range(len(_CHARACTER_CLASSES))

_Short = Annotated[str, msgspec.Meta(max_length=32)]
_Level = Annotated[int, msgspec.Meta(ge=-(2**15), le=2**15)]
_encode = msgspec.msgpack.Encoder().encode


class Features(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    kind: _Short
    """Source and version, such as `text-1` or `token-1`. Kinds never mix in a baseline."""
    vector: Annotated[tuple[_Level, ...], msgspec.Meta(max_length=256)] = ()
    prompt_hash: _Short | None = None
    prefix_hash: _Short | None = None
    """Of the system prompt, or of the first tokens."""
    conversation_hash: _Short | None = None
    """Of the first turn, which all turns of a conversation start with."""
    output: Annotated[tuple[_Level, ...], msgspec.Meta(max_length=32)] = ()
    """The shares of the output's last token ids by their magnitude, where those are known."""


class Excerpt(msgspec.Struct, frozen=True, array_like=True):
    """All of a prompt that its features depend on. This is text, so it stays in the pod."""

    turns: int
    latest_chars: int
    latest: str
    """The two ends of the last message."""
    prefix: str = ""
    history: str = ""
    opening: str = ""


def keyed_hash(data: bytes, key: bytes | None) -> str | None:
    """A short name for `data` that only the fleet can compute; None while there is no key."""
    if key is None:
        return None
    hasher = _keyed_hasher(key).copy()
    hasher.update(data)
    return hasher.hexdigest()


def text_features(prompt: str | list[Any], key: bytes | None, *, tools: bool = False) -> Features:
    """Reduce a prompt, or a list of chat messages, to features. Odd shapes count as no text.

    >>> text_features("What is 12 * 12?", None).vector
    (5, 0, 0, 4, 8, 8, 0, 4, 0, 4, 0, 0, 0, 0)
    """
    return excerpt_features(excerpt_of(prompt), key, tools=tools)


def excerpt_of(prompt: str | list[Any]) -> Excerpt:
    """A few thousand characters at most, however long the prompt is."""
    if isinstance(prompt, str):
        prefix = prompt[:_PREFIX_CHARS] if len(prompt) > 2 * _PREFIX_CHARS else ""
        return Excerpt(1, len(prompt), _ends(prompt), prefix)
    prefix, latest, history, opening = _read_chat(prompt)
    return Excerpt(len(prompt) - bool(prefix), len(latest), _ends(latest), prefix, history, opening)


def excerpt_features(excerpt: Excerpt, key: bytes | None, *, tools: bool = False) -> Features:
    turns, latest_chars, latest, prefix, history, opening = msgspec.structs.astuple(excerpt)
    # The end says most about the answer, and is what prompts with a shared start differ in.
    sample = latest[-_SAMPLE_CHARS:]
    classes = sample.encode("utf-8", "replace").translate(_CLASS_OF_BYTE, _UNCLASSED)
    size = len(sample) or 1
    return Features(
        kind=TEXT_KIND,
        vector=(
            min(TOP_LEVEL, latest_chars.bit_length()),
            min(TOP_LEVEL, 2 * max(0, turns - 1).bit_length()),
            TOP_LEVEL // 2 if tools else 0,
            *[_LEVELS[n * _PARTS // size] for n in map(classes.count, _CLASS_NUMBERS)],
        ),
        prompt_hash=keyed_hash(
            f"{latest_chars} {turns} {prefix}{history}{latest}".encode(errors="replace"), key
        ),
        prefix_hash=keyed_hash(prefix.encode(errors="replace"), key) if prefix else None,
        conversation_hash=keyed_hash(opening.encode(errors="replace"), key) if opening else None,
    )


def token_features(
    head: Sequence[int],
    tail: Sequence[int],
    prompt_tokens: int,
    key: bytes | None,
    *,
    opening: Sequence[int] = (),
    output: Sequence[int] = (),
) -> Features:
    """Reduce the ends of a prompt, of its first turn and of its output to features.

    The vector has the prompt's size, the shares of six ranges of ids (a vocabulary puts common
    tokens first and other scripts last), and the shares of ids by their remainder. A few tokens
    could be guessed from their remainders, so a tiny prompt has only its size.
    """
    ranges, buckets = [0] * _TOKEN_RANGES, [0] * _TOKEN_BUCKETS
    for token in tail[-_SAMPLE_TOKENS:] if len(tail) >= _LEAST_TOKENS else ():
        ranges[_RANGE_OF_BITS[token.bit_length()]] += 1
        buckets[token % _TOKEN_BUCKETS] += 1
    size = sum(ranges) or 1
    has_prefix, start = prompt_tokens > _PREFIX_TOKENS, head[: len(opening)]
    return Features(
        kind=TOKEN_KIND,
        vector=(
            min(TOP_LEVEL, prompt_tokens.bit_length()),
            *[_LEVELS[count * _PARTS // size] for count in ranges + buckets],
        ),
        prompt_hash=keyed_hash(_encode((prompt_tokens, head, tail)), key),
        prefix_hash=keyed_hash(_encode(head[:_PREFIX_TOKENS]), key) if has_prefix else None,
        conversation_hash=keyed_hash(_encode((start, opening)), key) if opening else None,
        output=_magnitudes(output[-_OUTPUT_TOKENS:]) if len(output) >= _LEAST_TOKENS else (),
    )


def token_id_features(prompt: list[int], output: list[int], key: bytes | None) -> Features:
    """The features that the tap and the collector together make of a request's token ids."""
    head, tail = prompt[:PROMPT_HEAD_TOKENS], prompt[-PROMPT_TAIL_TOKENS:]
    return token_features(head, tail, len(prompt), key, opening=opening_of(prompt), output=output)


def repetition(items: Sequence[Hashable]) -> float:
    """The share of repeated 4-grams among the last tokens or words of an output.

    >>> repetition("a b c d a b c d".split())
    0.2
    """
    last = items[-_REPETITION_ITEMS:]
    if len(last) < 4:
        return 0.0
    distinct = len(set(zip(last, last[1:], last[2:], last[3:], strict=False)))
    return round(1 - distinct / (len(last) - 3), 3)


def text_repetition(text: str) -> float | None:
    """The `repetition` of the end of a text, by words unless its characters show a loop.

    Text without spaces, like Chinese, is cut every four characters.
    """
    text = text[-REPETITION_CHARS:]
    words = text.split()
    if len(words) * _LONG_WORD_CHARS < len(text):
        words = [text[at : at + _PIECE_CHARS] for at in range(0, len(text), _PIECE_CHARS)]
    return max(repetition(words), character_loop(text)) if text else None


def character_loop(text: str) -> float:
    """The share of repeats at the end of a text that loops, whatever its spaces; else 0.

    >>> character_loop("The answer is " + "\\n" * 200), character_loop("The answer is no.")
    (0.925, 0.0)
    """
    end = text[-_END_BYTES:].encode(errors="replace")[-_END_BYTES:]
    # A loop runs to the end, so one search spares nearly all healthy outputs the count. The last
    # bytes are left out, since a limit may have cut a character in two.
    last = end[-_GRAM_BYTES - 4 : -4]
    if len(last) < _GRAM_BYTES or end.find(last) == len(end) - _GRAM_BYTES - 4:
        return 0.0
    starts = range(len(end) - _GRAM_BYTES + 1)
    # Where all of it repeats, the grams after its first period are nothing new.
    period = starts[-5] - end.rfind(last, 0, -5)
    new = [*starts[:period], *starts[-4:]] if end[period:-4] == end[: -4 - period] else starts
    share = 1 - len({end[at : at + _GRAM_BYTES] for at in new}) / len(starts)
    return round(share, 3) if share > LOOPING_REPETITION else 0.0


def _magnitudes(tokens: Sequence[int]) -> tuple[int, ...]:
    bits = bytes(map(int.bit_length, tokens)).translate(_CLAMPED_BITS)
    return tuple([_LEVELS[n * _PARTS // len(bits)] for n in map(bits.count, _OUTPUT_BITS)])


@lru_cache(maxsize=4)
def _keyed_hasher(key: bytes) -> hashlib.blake2b:
    return hashlib.blake2b(key=hashlib.sha256(key).digest(), digest_size=8)


def _ends(text: str) -> str:
    return text if len(text) <= 2 * _END_CHARS else text[:_END_CHARS] + text[-_END_CHARS:]


def _read_chat(messages: list[Any]) -> tuple[str, str, str, str]:
    """The system prompt's start, the last message, a trace of earlier turns, and the first turn."""
    if not messages:
        return "", "", "", ""
    first = messages[0]
    is_system = isinstance(first, dict) and first.get("role") in ("system", "developer")
    prefix = _text_of(first)[:_PREFIX_CHARS] if is_system else ""
    earlier = [_text_of(message)[-64:] for message in messages[-_MAX_MESSAGES:-1]]
    opening = prefix + _ends(_text_of(messages[min(is_system, len(messages) - 1)]))
    return prefix, _text_of(messages[-1]), "".join(earlier), opening


def _text_of(message: object) -> str:
    content = message.get("content") if isinstance(message, dict) else message
    if not isinstance(content, list):
        return content if isinstance(content, str) else ""
    parts = [part.get("text") if isinstance(part, dict) else part for part in content[-_MAX_PARTS:]]
    texts = [part for part in parts if isinstance(part, str)]
    return texts[0] if len(texts) == 1 else "\n".join(map(_ends, texts))
