"""What each factor was worth. The figures are SQL: see queries/attribution.sql."""

from .power import study_power
from .question import JUDGED_CONTRASTS, METRICS, Estimate, Question, estimate, metric_named

__all__ = ["JUDGED_CONTRASTS", "METRICS", "Estimate", "Question", "estimate", "metric_named", "study_power"]
