"""The service level objectives."""

from specwatch.settings.section import Section


class SloSettings(Section, frozen=True):
    pass
