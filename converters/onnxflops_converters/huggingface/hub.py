"""`hf:ORG/NAME[@REVISION]`: the configuration alone, through huggingface_hub with its cache, token and offline mode."""

from __future__ import annotations

from pathlib import Path

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import ConversionError, first_line
from onnxflops_converters.files.kinds import HUB_PREFIX, hub_name
from onnxflops_converters.huggingface import convert_source
from onnxflops_converters.huggingface.configs import Source, settings_in
from onnxflops_converters.pytorch import check_options

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"


def convert_file(path: Path, request: Request) -> Conversion:
    check_options(request)
    request.report_stage("fetching the configuration")
    return convert_source(_fetch(hub_name(path)), request)


def _fetch(name: str) -> Source:
    from huggingface_hub import errors, hf_hub_download

    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    try:
        file = Path(hf_hub_download(repository, "config.json", revision=revision or None))
    except (errors.HTTPError, OSError, ValueError) as error:  # type: ignore[attr-defined]
        raise ConversionError(_explain(error, name, repository, revision)) from None
    # The cache names each folder after its commit, so any code comes from the same one.
    return Source(
        name, settings_in(file, f"The config.json of {name}"), repository=repository, revision=file.parent.name
    )


def _explain(error: Exception, name: str, repository: str, revision: str) -> str:
    from huggingface_hub import constants, errors

    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) and error.__cause__ else error
    match cause:
        case errors.HFValidationError():
            return f"{name} is not a repository's name. Write hf:ORG/NAME or hf:ORG/NAME@REVISION."
        case errors.GatedRepoError():
            return f"{repository} is gated. Ask for access at {constants.ENDPOINT}/{repository}, then {_LOG_IN}."
        case errors.RepositoryNotFoundError():
            return f"The Hub has no model {repository}. Check the name; for a private one, {_LOG_IN}."
        case errors.RevisionNotFoundError():
            return f"{repository} has no revision '{revision or 'main'}'. Give a branch, a tag or a commit after the @."
        case errors.RemoteEntryNotFoundError():
            return (
                f"{repository} has no config.json, so it is not a transformers model. Download its GGUF or ONNX file "
                "and count that, or name the model that it was made from."
            )
        case errors.OfflineModeIsEnabled():
            return f"{name} is not in the Hub's cache, and offline mode is on. Unset HF_HUB_OFFLINE to fetch it."
        case errors.HfHubHTTPError():
            status = cause.response.status_code
            advice = f"Check the name, and {_LOG_IN}" if status in (401, 403, 404) else "Try again later"
            return f"{constants.ENDPOINT} answered {status} for {name}. {advice}."
        case OSError(filename=str(file)):
            return f"Cannot write {file}: {cause.strerror}. Set HF_HOME to a folder for the Hub's cache."
    return (
        f"Cannot reach {constants.ENDPOINT} for {name} ({first_line(cause, 120).rstrip('.')}). Check the connection, "
        "or give the path of the model's config.json."
    )
