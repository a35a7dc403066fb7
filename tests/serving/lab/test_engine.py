from dataclasses import replace

import pytest

from specwatch.serving.lab.engine import NGRAM, vllm_flags
from specwatch.serving.lab.measuring import PLAIN
from tests.support.vllm_parser import parsed_by_vllm

LONGEST_PROMPT = 192


@pytest.mark.servers
def test_timed_arms_run_the_same_steps_in_cuda_graphs_whatever_their_k():
    """Left to itself, vLLM would allow these 64, 256 and 448 tokens."""
    arms = [
        PLAIN,
        *(replace(PLAIN, speculation=NGRAM | {"num_speculative_tokens": k}) for k in (3, 6)),
    ]

    parsed = parsed_by_vllm([["serve", "target", *vllm_flags(arm, 8000)] for arm in arms])

    (limit,) = {settings["max_cudagraph_capture_size"] for settings in parsed}
    assert limit >= PLAIN.max_batch * (1 + 6) + LONGEST_PROMPT
