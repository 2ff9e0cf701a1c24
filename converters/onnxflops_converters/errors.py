"""The error that a converter raises for the user to act on."""


class ConversionError(Exception):
    """The model or the options cannot be used. The message names the cause and the way out."""


def first_line(error: BaseException, limit: int = 300) -> str:
    """A framework's error, cut down to what fits in a message of ours."""
    lines = [line.strip() for line in str(error).splitlines() if line.strip()]
    text = lines[0] if lines else type(error).__name__
    return text if len(text) <= limit else text[: limit - 1] + "…"
