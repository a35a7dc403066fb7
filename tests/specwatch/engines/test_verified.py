"""Engines that verify fewer tokens than they draft."""

import json

import pytest

from specwatch.engines import vllm
from specwatch.engines.metrics import read_metrics
from specwatch.engines.responses import read_response
from specwatch.engines.windows import increase, record_of
from specwatch.record import inconsistency
from specwatch.strata import request_alpha

SUMMARY = {
    "num_spec_tokens": 3,
    "num_spec_steps": 4,
    "num_draft_tokens": 12,
    "num_verified_draft_tokens": 6,
    "num_accepted_draft_tokens": 3,
    "acceptance_histogram": [2, 1, 1, 0],
}
STEPS = {"per_step_accepted": [2, 0, 0, 1], "per_step_drafted": [3] * 4}


def read_vllm(speculation):
    return read_response(json.dumps({"metrics": {"speculative_decoding": speculation}}))


def counters(steps, verified, accepted):
    totals = {"drafts": steps, "draft_tokens": 3 * steps}
    lines = []
    for name, counts in (("verified_tokens", verified), ("accepted_tokens", accepted)):
        totals[name] = sum(counts)
        lines += [
            f'vllm:spec_decode_num_{name}_per_pos_total{{position="{position}"}} {count}'
            for position, count in enumerate(counts)
        ]
    lines += [f"vllm:spec_decode_num_{name}_total {count}" for name, count in totals.items()]
    (sample,) = read_metrics("\n".join(lines))
    return sample


def test_a_response_with_steps_rejects_only_verified_tokens():
    stats = read_vllm(SUMMARY | STEPS | {"per_step_verified": [2, 0, 2, 2]})
    assert (stats.verified, stats.totals.rejections) == ([2, 0, 2, 2], 2)
    assert stats.totals.position_drafted == (3, 3, 0)
    assert stats.totals.acceptance_rate == 3 / 12


@pytest.mark.parametrize("steps", [{}, {"per_step_verified": [1, 0, 2, 3], **STEPS}])
def test_a_summary_or_impossible_steps_give_verified_tokens_and_no_rejections(steps):
    stats = read_vllm(SUMMARY | steps)
    assert (stats.accepted, stats.totals.offered, stats.totals.rejections) == (None, 6, None)


def test_a_window_at_one_depth_has_its_rejections():
    before = counters(50, [50, 50, 50], [40, 30, 20])
    window = increase(before, counters(150, [140, 140, 50], [112, 84, 20]))
    record = record_of(window, 0, "m")
    assert (record.totals.offered, record.totals.rejections) == (180, 90 - 54)
    assert inconsistency(record) is None


def test_a_window_at_mixed_depths_is_fitted_to_its_verified_tokens():
    record = record_of(counters(1000, [1000, 700, 300], [700, 343, 103]), 0, "m")
    assert record.totals.rejections is None
    assert request_alpha(record) == pytest.approx(0.7, abs=0.03)


def test_a_log_line_has_no_rejections_where_fewer_were_verified():
    line = vllm.DIALECT.read_log_line(
        "SpecDecoding metrics: Accepted: 120 tokens, Drafted: 300 tokens, Verified: 200 tokens, "
        "Per-position acceptance rate: 0.700, 0.500, 0.000, Avg"
    )
    assert (line.sample.totals.offered, line.sample.totals.rejections) == (200, None)


def test_sglangs_caps_are_verified_tokens_and_one_more():
    details = {
        "spec_verify_ct": 4,
        "spec_num_proposed_drafts": 12,
        "spec_num_correct_drafts": 3,
        "spec_correct_drafts_histogram": [2, 1, 1],
        "spec_cap_lens_histogram": [0, 1, 0, 3],
    }
    totals = read_response(json.dumps({"sglext": {"spec_tokens_details": details}})).totals
    assert (totals.offered, totals.position_drafted, totals.rejections) == (6, (3, 3, 0), 2)
