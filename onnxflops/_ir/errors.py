"""The one error that users are meant to see. Any other exception is a bug of ours."""


class ModelError(Exception):
    """The model or the options cannot be used. The message names the cause and the way out."""


def describe_bug(error: Exception) -> str:
    text = " ".join(str(error).split())[:300]
    return (
        f"onnxflops failed on this model in a way that it should not ({type(error).__name__}: {text}). "
        "Set ONNXFLOPS_DEBUG=1 for the details, and please report it."
    )
