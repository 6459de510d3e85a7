"""The prior on the slopes (7). It is in standard units, which a key learns as it goes, so it is renewed."""

from streamer.model.adaptive import factor, filter
from streamer.model.adaptive.filter import NOTHING
from streamer.model.compiled import clear, helper, subroutine
from streamer.model.layout import WEIGHTS, Key, Model, Work


@helper
def is_due(model: Model, key: Key) -> bool:
    """At each of the first few references that leave a residual, and then whenever they have doubled."""
    spare = key.history.learned - model.terms
    renewed = spare <= model.few or spare & (spare - 1) == 0
    return bool(renewed and spare >= model.evidence and not model.has_prior)


@subroutine
def _change_prior(model: Model, key: Key, work: Work, term: int, precision: float) -> None:
    """Observe with this precision that a weight is zero or, if it is negative, take that back."""
    variance, held = factor.variance_of(key.factor, model.states, WEIGHTS + term), key.shrinkage[term]
    if precision < 0 and key.scales.walked:
        # The slope has moved on since it was observed, so it is freed instead, as far as the prior holds it.
        freed = 1 / (held + precision) - 1 / held
        filter.free_slope(model, key, work, term, min(held * variance, 1.0) ** 2 * freed)
    else:
        # A term that duplicates another has nothing but its prior, and keeps a little of it.
        precision = max(precision, (model.memory**-2 - 1) / (variance + NOTHING))
        clear(work.decayed, model.states)
        work.decayed[WEIGHTS + term] = 1.0
        filter.observe(model, key, work, work.decayed, 0.0, 1 / precision)
    key.shrinkage[term] += precision


@subroutine
def renew(model: Model, key: Key, work: Work) -> None:
    """Give each slope the prior that the units now call for."""
    scales, wanted = key.scales, work.spare
    # What the curve explains beyond the sum of what its terms do alone comes of terms that matter only
    # together, as two electrodes do. Any term may be among those.
    joint = scales.target_variance - scales.noise
    for term in range(model.intercept, model.terms):
        joint -= key.term_covariance[term] ** 2 * filter.term_precision(model, key, term)
        # While that can be done exactly, the old prior is first taken back, lest it confirm itself.
        if not scales.walked and key.shrinkage[term] > NOTHING:
            _change_prior(model, key, work, term, -key.shrinkage[term])
    for term in range(model.intercept, model.terms):
        state, precision = WEIGHTS + term, filter.term_precision(model, key, term)
        variance = (model.irrelevance * scales.target_variance + model.evidence * max(joint, 0.0)) * precision
        variance += (key.term_covariance[term] * precision) ** 2
        chance = model.evidence * scales.noise * factor.variance_of(key.factor, model.states, state)
        variance += max(key.mean[state] ** 2 - chance, 0.0)
        wanted[term] = scales.noise / variance if variance > NOTHING else key.shrinkage[term]
    for term in range(model.intercept, model.terms):
        lacking = max(wanted[term], key.shrinkage[term] / model.memory**2) - key.shrinkage[term]
        if abs(lacking) > NOTHING:
            _change_prior(model, key, work, term, lacking)
