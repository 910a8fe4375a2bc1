class InputError(ValueError):
    """Data or settings that cannot be used. The message is one line for the user."""


class DivergenceError(FloatingPointError):
    """Training produced a loss or an embedding that is not finite."""
