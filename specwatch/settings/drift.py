"""How the detector learns and when it speaks."""

from typing import Annotated

from msgspec import Meta

from specwatch.settings.section import Section
from specwatch.verdicts import Severity, Verdict

MIN_BASELINE_REQUESTS = 50
MAX_BASELINE_REQUESTS = 100_000


class DriftSettings(Section, frozen=True):
    baseline_requests: Annotated[
        int,
        Meta(
            ge=MIN_BASELINE_REQUESTS,
            le=MAX_BASELINE_REQUESTS,
            description="Requests to learn from before the first is scored. With only a few "
            "hundred, a `draft_misfit` ticket is now and then false.",
        ),
    ] = 2000
    learning_hours: Annotated[
        float,
        Meta(ge=0, description="How long a baseline goes on learning while healthy."),
    ] = 24.0
    false_pages_per_month: Annotated[
        float,
        Meta(gt=0, le=1000, description="The budget of pages by chance, for each deployment."),
    ] = 1.0
    min_length_change: Annotated[
        float,
        Meta(ge=0, lt=1, description="The smallest change of acceptance length worth a finding."),
    ] = 0.03
    severities: Annotated[
        dict[Verdict, Severity],
        Meta(description="Overrides the severity of verdicts, such as `acceptance_drop: ticket`."),
    ] = {}
