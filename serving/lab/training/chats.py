"""Batches of tokens, from chats that end in the target's own answers."""

import bisect
import random
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor

from specwatch.errors import BadInput
from specwatch.serving.lab.conversations import Chat
from specwatch.serving.lab.training.device import DEVICE, ON_GPU

BATCH_TOKENS = 7680 if ON_GPU else 480
_ROW_LENGTHS = [length for length in range(96, BATCH_TOKENS + 1, 8) if BATCH_TOKENS % length == 0]
"""Each fills a batch exactly, so that the loss is compiled once."""
_PROMPT_WEIGHT = 0.1
"""A head never drafts a prompt, but it learns a language from one."""


class TokenBatch(NamedTuple):
    tokens: Tensor
    weights: Tensor
    """How much it matters to guess each token: 1 in the answer, and 0 in the padding."""


class _Row(NamedTuple):
    tokens: list[int]
    answer_from: int


def batches(tokenizer: Any, chats: Sequence[Chat]) -> Iterator[TokenBatch]:
    """Without end. A chat has a row to itself, and comes again only after all the others."""
    by_length: dict[int, list[_Row]] = defaultdict(list)
    for row in _rows(tokenizer, chats):
        if len(row.tokens) <= BATCH_TOKENS:
            by_length[_ROW_LENGTHS[bisect.bisect_left(_ROW_LENGTHS, len(row.tokens))]].append(row)
    if not by_length:
        raise BadInput(f"no chat to train on has under {BATCH_TOKENS:,} tokens")
    rng = random.Random(0)
    while True:
        epoch = []
        for length, rows in by_length.items():
            rng.shuffle(rows)
            size = BATCH_TOKENS // length
            epoch += [(length, rows[first : first + size]) for first in range(0, len(rows), size)]
        rng.shuffle(epoch)
        yield from (_batch(rows, length) for length, rows in epoch)


def _rows(tokenizer: Any, chats: Sequence[Chat]) -> list[_Row]:
    prompts = tokenizer.apply_chat_template(
        [chat[:-1] for chat in chats], add_generation_prompt=True, tokenize=False
    )
    answers = [chat[-1]["content"] + tokenizer.eos_token for chat in chats]
    tokens = (tokenizer(texts, add_special_tokens=False).input_ids for texts in (prompts, answers))
    return [_Row(prompt + answer, len(prompt)) for prompt, answer in zip(*tokens, strict=True)]


def _batch(rows: list[_Row], length: int) -> TokenBatch:
    tokens = torch.zeros(BATCH_TOKENS // length, length, dtype=torch.long)
    weights = torch.zeros(tokens.shape)
    for number, row in enumerate(rows):
        tokens[number, : len(row.tokens)] = torch.tensor(row.tokens)
        weights[number, : row.answer_from] = _PROMPT_WEIGHT
        weights[number, row.answer_from : len(row.tokens)] = 1
    return TokenBatch(tokens.to(DEVICE), weights.to(DEVICE))
