from typing import get_args

import jsonschema
import pytest
import yaml

from specwatch.catalogue.labels import BATCH_BUCKETS
from specwatch.errors import BadInput
from specwatch.settings.loading import load_settings
from specwatch.settings.schema import schema, schema_text
from specwatch.settings.slos import Batch, SloSettings
from tests.support.processes import ROOT


@pytest.fixture
def load(tmp_path):
    def read(text):
        (tmp_path / "specwatch.yaml").write_text(text)
        return load_settings(tmp_path / "specwatch.yaml").slos

    return read


def test_setting_one_indicator_keeps_the_others_defaults(load):
    slos = load("slos:\n  time_to_first_token:\n    - {threshold_s: 0.5, batch: [5-8, 1]}\n")
    availability, first_token, *others = slos.budgeted()
    assert first_token.name == "time_to_first_token_batch_1_5-8"
    assert first_token.text == "99% of requests at batch 1, 5-8: time to first token ≤ 500 ms"
    defaults = SloSettings().budgeted()
    assert [availability, *others] == [defaults[0], *defaults[2:]]


def test_the_batches_of_an_slo_are_the_catalogues():
    assert get_args(Batch) == BATCH_BUCKETS


WRONG = [
    ("time_to_first_token: [{threshold_s: 0.6}]", "no bucket edge", "use 0.5 or 0.75"),
    ("queue_wait: [{threshold_s: 1000}]", "`slos.queue_wait[0]`", "use 120"),
    ("availability: [{target: 99.9}]", "`slos.availability[0]`", "for 99.9% write 0.999"),
    ("availability: [{target: 1}]", "`slos.availability[0]`", "under 1"),
    ("time_to_frist_token: []", "unknown key", "did you mean `time_to_first_token`?"),
    ("queue_wait: [{treshold: 1}]", "unknown key", "did you mean `threshold_s`?"),
    ("request_duration: [{threshold_s: 1, batch: [2-3]}]", "unknown value", "use one of 1, "),
    ("request_duration: [{target: 0.9}]", "missing", "`threshold_s`"),
    ("acceptance_length: [{floor: 0.6}]", "`slos.acceptance_length[0].floor`", "> 1"),
]


@pytest.mark.parametrize(("line", "what", "hint"), WRONG)
def test_a_wrong_objective_gets_its_line_and_a_hint_and_fails_the_schema(load, line, what, hint):
    text = f"slos:\n  period_days: 30\n  {line}\n"
    with pytest.raises(BadInput) as refusal:
        load(text)
    for part in ("specwatch.yaml:3:", what, hint):
        assert part in str(refusal.value)
    assert not jsonschema.Draft202012Validator(schema()).is_valid(yaml.safe_load(text))


def test_two_objectives_for_one_indicator_need_names(load):
    with pytest.raises(BadInput, match="two objectives are called `queue_wait`"):
        load("slos: {queue_wait: [{threshold_s: 1}, {threshold_s: 5}]}")


@pytest.mark.parametrize("path", ["docs/specwatch.example.yaml", "compose/specwatch.yaml"])
def test_the_example_files_load_and_fit_the_schema(path):
    assert load_settings(ROOT / path).slos != SloSettings()
    jsonschema.validate(yaml.safe_load((ROOT / path).read_text()), schema())


def test_the_committed_schema_is_up_to_date():
    assert (ROOT / "docs/specwatch.schema.json").read_text() == schema_text(), "run `make docs`"
