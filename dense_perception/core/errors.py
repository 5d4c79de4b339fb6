"""The package's exception types. Each message is one sentence for the user."""


class PerceptionError(Exception):
    pass


class InputError(PerceptionError, ValueError):
    """An image, file or setting is invalid."""


class CalibrationError(InputError):
    """A calibration is missing, is invalid, or does not fit the images."""


class BackendError(PerceptionError, RuntimeError):
    """A runtime is missing, or returned an invalid result."""
