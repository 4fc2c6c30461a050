from npulab.chip.declare import Section


class Hybrid(Section, frozen=True, kw_only=True):
    """Hybrid."""
