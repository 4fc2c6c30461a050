"""A result's data, and the folder that it is saved as."""

from npulab.result.data import ResultData, Source
from npulab.result.folder import FORMAT, read_result, write_result

__all__ = ["FORMAT", "ResultData", "Source", "read_result", "write_result"]
