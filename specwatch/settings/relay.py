"""The relay's limits."""

from specwatch.settings.section import Section


class RelaySettings(Section, frozen=True):
    pass
