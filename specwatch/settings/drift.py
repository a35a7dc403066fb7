"""How the detector learns and when it speaks."""

from specwatch.settings.section import Section


class DriftSettings(Section, frozen=True):
    pass
