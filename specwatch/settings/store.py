"""What the monitor keeps, and for how long."""

from specwatch.settings.section import Section


class StoreSettings(Section, frozen=True):
    pass
