"""Which probes a collector sends, and how often."""

from specwatch.settings.section import Section


class ProbeSettings(Section, frozen=True):
    pass
