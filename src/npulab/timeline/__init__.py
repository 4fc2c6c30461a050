"""What happened when, for a simulated run and a measured capture alike."""

from npulab.timeline.tables import SCHEMAS, Timeline

__all__ = ["SCHEMAS", "Timeline"]
