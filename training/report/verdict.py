"""The model against the best baseline: how large and how sure its lead is, and where it loses.

The model's *lead* is its figure less the baseline's. A `Quality` has a fit's figures on its test events, by recommender
and then by metric.
"""

import math
from typing import NamedTuple

from training.evaluation.figures import Estimate, Quality


class Match(NamedTuple):
    """The model against the best baseline, on one metric."""

    metric: str
    model_figure: float
    baseline: str
    baseline_figure: float
    low: float
    """The lower end of the 95% interval of the model's lead."""
    high: float
    """The upper end of that interval."""
    part: str = ""
    """The users or the items that the figures are of. Empty for all of them."""

    @property
    def lead(self) -> float:
        """The difference of the two figures after they are rounded for the page, so that it agrees with them."""
        return round(self.model_figure, 3) - round(self.baseline_figure, 3)

    @property
    def is_sure(self) -> bool:
        """Whether the interval leaves out a tie."""
        return self.low > 0 or self.high < 0


def headline(quality: Quality) -> Match:
    """The match on the first metric of `quality`, with an interval that pairs the two user by user where it can."""
    match = _matches_by_metric(quality)[0]
    paired_lead = quality.leads.get(match.baseline)
    if paired_lead is None:
        return match
    return match._replace(low=paired_lead.low, high=paired_lead.high)


def losses(quality: Quality) -> list[Match]:
    """The other metrics of `quality`, and the parts of the users and of the items, on which a baseline is ahead."""
    first, *matches = _matches_by_metric(quality)
    for lengths, part in quality.by_history.items():
        matches.append(_match(first.metric, part.recall, f"users with {lengths} events"))
    for share, part in quality.by_popularity.items():
        matches.append(_match(first.metric, part.recall, f"{share} of the items by popularity"))
    return [match for match in matches if match.lead < 0]


def _matches_by_metric(quality: Quality) -> list[Match]:
    matches = []
    for metric in quality.figures["model"]:
        estimates = {name: figures[metric] for name, figures in quality.figures.items()}
        matches.append(_match(metric, estimates))
    return matches


def _match(metric: str, estimates: dict[str, Estimate], part: str = "") -> Match:
    """Set the model against the best baseline among these `estimates`.

    The interval takes the two figures as independent, so it is usually wider than a paired one.
    """
    baselines = [name for name in estimates if name != "model"]
    best_baseline = max(baselines, key=lambda name: estimates[name].value)
    model = estimates["model"]
    rival = estimates[best_baseline]
    lead = model.value - rival.value
    margin = math.hypot(model.margin, rival.margin)
    return Match(metric, model.value, best_baseline, rival.value, lead - margin, lead + margin, part)
