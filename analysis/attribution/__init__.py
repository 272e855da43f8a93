"""What each factor was worth. The figures are SQL: see queries/attribution.sql."""

from .power import study_power
from .question import METRICS, Estimate, Question, estimate, metric_named, outlook

__all__ = ["METRICS", "Estimate", "Question", "estimate", "metric_named", "outlook", "study_power"]
