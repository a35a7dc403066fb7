"""What the monitor keeps, and for how long."""

from typing import Annotated

from msgspec import Meta

from specwatch.settings.section import Section


class StoreSettings(Section, frozen=True):
    records_hours: Annotated[float, Meta(ge=0, description="How long raw records are kept.")] = 24
    max_records: Annotated[
        int, Meta(ge=0, description="The most raw records kept for each deployment.")
    ] = 5_000_000
    minutes_days: Annotated[
        int, Meta(ge=2, description="How long per-minute rollups are kept.")
    ] = 7
    hours_days: Annotated[int, Meta(ge=2, description="How long hourly rollups are kept.")] = 90
    history_days: Annotated[
        int, Meta(ge=2, description="How long daily rollups and the history of versions are kept.")
    ] = 730
    max_deployments: Annotated[
        int, Meta(ge=1, description="Deployments active in a day; records of more are refused.")
    ] = 100
    max_replicas: Annotated[
        int, Meta(ge=1, description="Replicas that are told apart; more are still counted.")
    ] = 2000
