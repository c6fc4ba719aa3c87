"""How much curvature each rule can bear."""

from typing import Any

from nnopt._engine import rules, variants

# By update method, so that a subclass with a rule of its own is not mistaken for its parent.
_WITHOUT_MEMORY = (rules.SGD.update, rules.Adagrad.update, rules.Adadelta.update)
_AVERAGING = (rules.Adam.update, rules.AMSGrad.update, rules.Adamax.update, rules.AdaBelief.update)


def stability_limit(optimizer: Any) -> float | None:
    """The rate times the (preconditioned) sharpness above which a quadratic makes it diverge.

    It holds for full batches, after the start-up, without clipping or weight decay. None where no
    such number is known.
    """
    rule = type(optimizer).update
    if rule in _WITHOUT_MEMORY:
        limit = 2.0
    elif rule is rules.RMSprop.update:
        limit = 2 + 2 * optimizer.momentum
    elif rule is rules.Nesterov.update:
        limit = (2 + 2 * optimizer.momentum) / (1 + 2 * optimizer.momentum)
    elif rule is rules.Momentum.update:
        limit = (2 + 2 * optimizer.momentum) / variants.share(optimizer, t=2)
    elif rule in _AVERAGING:
        limit = (2 + 2 * optimizer.beta1) / (1 - optimizer.beta1)
    else:
        return None
    return float(limit / optimizer.rescale_grad) if optimizer.rescale_grad > 0 else None
