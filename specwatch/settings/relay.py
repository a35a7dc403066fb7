"""The relay's limits."""

from typing import Annotated

from msgspec import Meta

from specwatch.settings.section import Section


class RelaySettings(Section, frozen=True):
    drain_s: Annotated[
        float, Meta(ge=0, description="How long open requests may go on after SIGTERM.")
    ] = 120.0
    idle_timeout_s: Annotated[
        float,
        Meta(gt=0, description="Closes a client's idle connection. Keep it above your balancer's."),
    ] = 620.0
    request_timeout_s: Annotated[
        float,
        Meta(gt=0, description="Time for a request's headers, and the longest pause in its body."),
    ] = 60.0
    max_read_mb: Annotated[
        int, Meta(ge=1, description="A body over this many MiB is relayed without being read.")
    ] = 16
    ca_file: Annotated[
        str | None,
        Meta(description="PEM certificates that vouch for an https upstream; unset, the system's."),
    ] = None
