"""What the bench says of results that real vLLM gave on an H100."""

import msgspec

from specwatch.serving.bench.conclusion import conclude, warn
from specwatch.serving.bench.results import Results
from tests.support.processes import ROOT


def results_of(run):
    file = ROOT / "benchmarks/h100" / run / "results.json"
    return msgspec.json.decode(file.read_bytes(), type=Results)


def test_the_goal_is_judged_only_against_a_baseline_without_speculation():
    assert "not reached" in conclude(results_of("tune-32/report-32"))[-1]
    assert "cannot be judged" in conclude(results_of("parallel/report"))[-1]


def test_a_warning_names_a_load_once_where_it_holds_for_every_arm():
    few_samples, looping = warn(results_of("parallel/report"))
    assert (few_samples.count("4 clients"), "parallel-k3" in few_samples) == (1, False)
    assert (looping.count("16 clients"), "parallel-k3 at 1 client" in looping) == (1, True)
