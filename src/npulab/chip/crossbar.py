from npulab.chip.declare import Section


class Crossbar(Section, frozen=True, kw_only=True):
    """Crossbar."""
