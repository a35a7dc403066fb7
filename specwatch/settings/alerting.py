"""What `specwatch generate` writes into rules and routes."""

from specwatch.settings.section import Section


class AlertingSettings(Section, frozen=True):
    pass
