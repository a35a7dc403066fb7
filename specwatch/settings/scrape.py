"""How engines' counters are read, directly or from Prometheus."""

from typing import Annotated

from msgspec import Meta

from specwatch.settings.section import Section


class ScrapeSettings(Section, frozen=True):
    interval_s: Annotated[float, Meta(gt=0, description="Time between scrapes.")] = 5.0
