"""Refusals that only a home can make, beside those in `factorline.errors`."""

from factorline.errors import FactorlineError


class ConflictError(FactorlineError):
    """The request is well formed, and the state of the model does not allow it."""


class BusyError(FactorlineError):
    """Too much work is waiting already."""


class UnavailableError(FactorlineError):
    """The model exists and none of its versions can be loaded."""


class OverloadedError(FactorlineError):
    """This worker has all the work it can hold, and the same request may succeed in a moment."""
