import json
from dataclasses import replace

import pytest

from specwatch.serving.lab.engine import NGRAM, vllm_flags
from specwatch.serving.lab.measuring import PLAIN
from tests.support.vllm_parser import parsed_by_vllm


def graphs(k):
    arm = replace(PLAIN, speculation=NGRAM | {"num_speculative_tokens": k} if k else None)
    flags = vllm_flags(arm, 8000, 2**30)
    sizes = json.loads(flags[flags.index("--compilation-config") + 1])["cudagraph_capture_sizes"]
    return flags, sizes, int(flags[flags.index("--max-num-seqs") + 1])


@pytest.mark.parametrize("k", [0, 2, 3, 4, 6])
def test_every_step_of_a_timed_arm_has_a_cuda_graph_whatever_its_k(k):
    _, sizes, largest_batch = graphs(k)

    assert {size % (k + 1) for size in sizes} == {0}
    assert 1024 <= max(sizes) <= 1024 + k
    assert {k + 1, 8 * (k + 1), 32 * (k + 1), largest_batch} <= set(sizes)
    assert largest_batch >= 32


@pytest.mark.servers
def test_vllm_takes_the_flags_of_a_timed_arm():
    (settings,) = parsed_by_vllm([["serve", "target", *graphs(6)[0]]])
    assert settings["max_num_seqs"] == 35
