"""The one error that users are meant to see. Any other exception is a bug of ours."""


class ModelError(Exception):
    """The model or the options cannot be used. The message names the cause and the way out."""
