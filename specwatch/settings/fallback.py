"""When replicas leave their draft, and for what. The first three are read by collectors."""

from typing import Annotated, Literal

from msgspec import Meta

from specwatch.settings.section import Section


class FallbackSettings(Section, frozen=True):
    standby: Annotated[
        str | None, Meta(description="The URL to which the relay shifts requests.")
    ] = None
    max_standby_wait_s: Annotated[
        float, Meta(gt=0, description="A standby that takes longer for one token is overloaded.")
    ] = 2.0
    method: Annotated[
        Literal["ngram", "none"],
        Meta(description="What `specwatch serve` restarts its engine with, without a standby."),
    ] = "ngram"

    dry_run: Annotated[
        bool, Meta(description="The monitor only logs what it would do. Overrides still act.")
    ] = True
    min_acceptance_length: Annotated[
        float,
        Meta(ge=1, description="A replica under this is in trouble; 1 leaves it to findings."),
    ] = 1.2
    after_s: Annotated[
        float, Meta(ge=0, description="How long trouble lasts before a replica falls back.")
    ] = 30.0
    hold_s: Annotated[
        float, Meta(gt=0, description="The least stay on the fallback. It doubles at each relapse.")
    ] = 600.0
    interval_s: Annotated[
        float, Meta(ge=0, description="The least time between two switches in a deployment.")
    ] = 10.0
