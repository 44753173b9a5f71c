"""Errors whose message is meant for the user: it names the cause and what to change."""


class FactorlineError(Exception):
    """Base of every error that is shown without a traceback."""


class InputError(FactorlineError):
    """A file, request or setting cannot be used as given."""


class NotFoundError(FactorlineError):
    """No model, version, job or label has this name."""


class VersionError(FactorlineError):
    """A version directory is damaged or comes from a newer release."""


class TrainingError(FactorlineError):
    """Training started and could not finish."""


class ProcessKilledError(TrainingError):
    """A signal killed the process, so another attempt may succeed."""


class InputWarning(UserWarning):
    """A prediction succeeded, but part of its input was unknown to the model or was not used."""
