"""Measure bias and variance on your own batches, then choose the two λs. See docs/tuning.md."""

from anyorder.tuning.derivatives import derivatives
from anyorder.tuning.measure import compare, tune
from anyorder.tuning.report import Errors, Recommendation, Report, Setting

__all__ = ["Errors", "Recommendation", "Report", "Setting", "compare", "derivatives", "tune"]
