"""Make the tokenizer, the token streams and the held-out prompts."""

import json
import random
import zlib
from collections.abc import Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from pathlib import Path

import msgspec
import numpy as np
from numpy.typing import NDArray
from tokenizers import ByteLevelBPETokenizer, Tokenizer

from specwatch.errors import BadInput
from specwatch.serving.lab.training.documents import list_files, read_documents
from specwatch.serving.lab.workspace import WORKLOADS, Prompt, Workspace

END_TOKEN, END_ID = "<|end|>", 0
SPLITS = {"train": range(75), "tune": range(75, 90), "test": range(90, 100)}
"""Percentiles of a document's checksum. Later versions of the target learn from `tune`."""
PROMPTS = 30_000
PROMPT_TOKENS = (24, 192)
_TOKENIZER_CHARS = 4_000_000
_MIN_TOKENS = 2_000

Tokens = NDArray[np.int32]


def build_corpus(workspace: Workspace, roots: Sequence[Path], vocab: int, max_chars: int) -> int:
    """Take up to `max_chars` of each workload. Return the number of tokens."""
    files = list_files(roots)
    with ProcessPoolExecutor() as pool:
        documents = {name: read_documents(pool, files, name, max_chars) for name in WORKLOADS}
    tokenizer = _train_tokenizer(documents, vocab)
    _save_tokenizer(tokenizer, workspace.tokenizer)

    streams = {
        stream_name(split, workload): _encode(tokenizer, documents[workload], split, workload)
        for split in SPLITS
        for workload in WORKLOADS
    }
    np.savez(workspace.tokens, allow_pickle=False, **streams)
    prompts = _cut_prompts(tokenizer, streams)
    workspace.prompts.write_bytes(msgspec.json.Encoder().encode_lines(prompts))
    return sum(map(len, streams.values()))


def stream_name(split: str, workload: str) -> str:
    return f"{split}_{workload}"


def _in_split(documents: list[str], split: str) -> list[str]:
    return [text for text in documents if zlib.crc32(text.encode()) % 100 in SPLITS[split]]


def _train_tokenizer(documents: Mapping[str, list[str]], vocab: int) -> Tokenizer:
    sample = []
    for texts in documents.values():
        every = 1 + sum(map(len, texts)) // _TOKENIZER_CHARS
        sample += _in_split(texts[::every], "train")
    trainer = ByteLevelBPETokenizer()
    trainer.train_from_iterator(
        sample, vocab_size=vocab, min_frequency=0, special_tokens=[END_TOKEN], show_progress=False
    )
    return Tokenizer.from_str(trainer.to_str())


def _save_tokenizer(tokenizer: Tokenizer, folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    tokenizer.save(str(folder / "tokenizer.json"))
    config = {
        "tokenizer_class": "PreTrainedTokenizerFast",
        "eos_token": END_TOKEN,
        # The models know no roles: a chat is continued like any other text.
        "chat_template": "{% for message in messages %}{{ message.content }}{% endfor %}",
    }
    (folder / "tokenizer_config.json").write_text(json.dumps(config))


def _encode(tokenizer: Tokenizer, documents: list[str], split: str, workload: str) -> Tokens:
    texts = [text + END_TOKEN for text in _in_split(documents, split)]
    encodings = tokenizer.encode_batch_fast(texts)
    if sum(map(len, encodings)) < _MIN_TOKENS:
        raise BadInput(f"found too little {workload} text; name more folders with --root")
    return np.concatenate([np.array(encoding.ids, np.int32) for encoding in encodings])


def _cut_prompts(tokenizer: Tokenizer, streams: Mapping[str, Tokens]) -> list[Prompt]:
    """Distinct windows of the test split, each within one document."""
    rng = random.Random(0)
    prompts: dict[Prompt, None] = {}
    for workload in islice(cycle(WORKLOADS), 4 * PROMPTS):
        stream, length = streams[stream_name("test", workload)], rng.randint(*PROMPT_TOKENS)
        start = rng.randrange(len(stream) - length)
        window = stream[start : start + length].tolist()
        if END_ID not in window:
            prompts[Prompt(tokenizer.decode(window), workload)] = None
        if len(prompts) == PROMPTS:
            break
    return list(prompts)
