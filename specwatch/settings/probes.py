"""Which probes a collector sends, and how often."""

from typing import Annotated

from msgspec import Meta

from specwatch.settings.section import Section


class ProbeSettings(Section, frozen=True):
    enabled: Annotated[bool, Meta(description="Send probes to the engine.")] = True
    prompts: Annotated[
        str | None,
        Meta(
            description="A file of 16 to 256 prompts, JSON Lines or text; unset, the built-in 64."
        ),
    ] = None
    first_round_s: Annotated[
        float, Meta(ge=0, description="Time from a collector's start to its first round.")
    ] = 180.0
    interval_s: Annotated[float, Meta(gt=0, description="Time between rounds.")] = 3600.0
    pause_s: Annotated[
        float, Meta(ge=0, description="Time between one probe's answer and the next probe.")
    ] = 1.0
    max_per_hour: Annotated[
        int, Meta(ge=1, description="The cap on a collector's probes, whatever prompts a round.")
    ] = 512
