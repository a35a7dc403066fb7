"""Each test states every alert that fires at a minute, so it also shows that no second one does."""

import msgspec
import pytest

from specwatch.settings.model import Settings
from tests.support.prometheus import MAJOR_VERSIONS, program
from tests.support.rule_scenarios import check_rules


@pytest.fixture(params=MAJOR_VERSIONS, ids="prometheus{}".format)
def expect(request, tmp_path):
    promtool = program("promtool", request.param)

    def run(fleet, firing, says=None, labels=None, step="1m", also=(), values=(), **settings):
        says = None if says is None else {"text": says} | (labels or {})
        settings = msgspec.convert(settings, Settings)
        check_rules(promtool, tmp_path, settings, [fleet, *also], firing, says, step, dict(values))

    return run
