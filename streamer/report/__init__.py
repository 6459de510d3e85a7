"""`replay --report`: one HTML file on how well each sensor was calibrated."""

from streamer.report.document import Report

__all__ = ["Report"]
