from npulab.chip.declare import Section


class Dataflow(Section, frozen=True, kw_only=True):
    """Dataflow."""
