"""`hf:ORG/NAME[@REVISION]`: the configuration alone, through huggingface_hub with its cache, token and offline mode."""

from __future__ import annotations

import json
from dataclasses import replace
from pathlib import Path

from huggingface_hub import constants, errors, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache

from onnxflops_converters.common.conversion import Conversion, Request
from onnxflops_converters.common.errors import first_line
from onnxflops_converters.files.kinds import HUB_PREFIX, MODELOPT_FILE, hub_name
from onnxflops_converters.huggingface import convert_source
from onnxflops_converters.huggingface.configs import Source, main_float_type, settings_in
from onnxflops_converters.huggingface.internals import is_known_to_be_missing, safetensors_header
from onnxflops_converters.pytorch import check_options
from onnxflops_ir.errors import ModelError

_LOG_IN = "log in with `hf auth login` or set HF_TOKEN"
_RATE_LIMITED = 429


def convert_file(path: Path, request: Request) -> Conversion:
    check_options(request)
    request.report_stage("fetching the configuration")
    return convert_source(_fetch(hub_name(path)), request)


def _fetch(name: str) -> Source:
    repository, _, revision = name.removeprefix(HUB_PREFIX).partition("@")
    files = _Files(repository, revision or None)
    try:
        file = files.download("config.json")
        # The cache names each folder after its commit, so any code comes from the same one.
        source = Source(
            name, settings_in(file, f"The config.json of {name}"), repository=repository, revision=file.parent.name
        )
        source = source.completed(lambda: files.optional(MODELOPT_FILE), files.stored_type)
    except (errors.HTTPError, OSError, ValueError) as error:  # type: ignore[attr-defined]
        raise ModelError(_explain(error, name, repository, revision)) from None
    return replace(source, notes=(*source.notes, *files.notes))


class _Files:
    """The small files of one repository."""

    def __init__(self, repository: str, revision: str | None) -> None:
        self._repository, self._revision = repository, revision
        self.notes: list[str] = []

    def download(self, filename: str) -> Path:
        try:  # on a rate limit, hf_hub_download would sleep for minutes
            if self._cached(filename) is None:
                get_hf_file_metadata(hf_hub_url(self._repository, filename, revision=self._revision))
        except (errors.HTTPError, OSError) as error:  # type: ignore[attr-defined]
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == _RATE_LIMITED:
                raise
        return Path(hf_hub_download(self._repository, filename, revision=self._revision))

    def optional(self, filename: str) -> Path | None:
        try:
            return None if is_known_to_be_missing(self._cached(filename)) else self.download(filename)
        except errors.LocalEntryNotFoundError:
            self.notes.append(f"The Hub could not be asked for {filename}, so the model was taken to have none.")
            return None
        except errors.EntryNotFoundError:
            return None

    def stored_type(self) -> str | None:
        try:
            index = self.optional("model.safetensors.index.json")
            first = min(json.loads(index.read_bytes())["weight_map"].values()) if index else "model.safetensors"
            header = safetensors_header(self._repository, first, self._revision)
        except (errors.HTTPError, errors.SafetensorsParsingError, KeyError, OSError, ValueError):  # type: ignore[attr-defined]
            return None
        return main_float_type((name, item.dtype, item.parameter_count) for name, item in header.tensors.items())

    def _cached(self, filename: str) -> object:
        return try_to_load_from_cache(self._repository, filename, revision=self._revision)


def _explain(error: Exception, name: str, repository: str, revision: str) -> str:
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
        case errors.EntryNotFoundError() if not isinstance(cause, errors.LocalEntryNotFoundError):
            return (
                f"{repository} has no config.json, so it is not a transformers model. Download its GGUF or ONNX file "
                "and count that, or name the model that it was made from."
            )
        case errors.OfflineModeIsEnabled():
            return f"{name} is not in the Hub's cache, and offline mode is on. Unset HF_HUB_OFFLINE to fetch it."
        case errors.HfHubHTTPError() if cause.response.status_code == _RATE_LIMITED:
            return f"{constants.ENDPOINT} limits the rate of your requests. Wait five minutes, or {_LOG_IN}."
        case errors.HTTPError(response=response) if response is not None:  # type: ignore[attr-defined, misc]
            status = response.status_code
            advice = f"Check the name, and {_LOG_IN}" if status in (401, 403, 404) else "Try again later"
            return f"{constants.ENDPOINT} answered {status} for {name}. {advice}."
        case OSError(filename=str(file)):
            return f"Cannot write {file}: {cause.strerror}. Set HF_HOME to a folder for the Hub's cache."
    return (
        f"Cannot reach {constants.ENDPOINT} for {name} ({first_line(cause, 120).rstrip('.')}). Check the connection, "
        "or give the path of the model's config.json."
    )
