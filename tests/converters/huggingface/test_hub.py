"""`hf:` against a local server that answers as the Hub does."""

import hashlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace
from urllib.parse import unquote

import numpy as np
import pytest
from huggingface_hub import constants, file_download
from safetensors.numpy import save

import onnxflops
from onnxflops_converters.huggingface.internals import set_offline

pytestmark = pytest.mark.usefixtures("in_process")
LAYERS = {"main": 2, "refs/pr/1": 3, "1234567": 4}  # by revision
ERRORS = {"absent": (401, "RepoNotFound"), "weights": (404, "EntryNotFound"), "down": (503, ""), "busy": (429, "")}
SAFETENSORS = save({"weight": np.ones(4, "float16")})


def params(layers):
    return layers * (4 * 64 * 64 + 3 * 64 * 128 + 2 * 64) + 2 * 64 * 96 + 64


@pytest.fixture
def hub(llama, tmp_path, monkeypatch):
    asked = []

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            asked.append(self.path)
            name, _, revision, filename = [*map(unquote, self.path.split("/")), "", "", ""][2:6]
            status, code = ERRORS.get(name, (200, ""))
            if name == "gated" and self.headers["Authorization"] != "Bearer hf_test":
                status, code = 401, "GatedRepo"
            elif status == 200 and revision not in LAYERS:
                status, code = 404, "RevisionNotFound"
            settings = llama | {"num_hidden_layers": LAYERS.get(revision)} | ({"dtype": None} if name == "fp8" else {})
            files = {"config.json": json.dumps(settings).encode()}
            if name == "fp8":
                files |= {
                    "hf_quant_config.json": b'{"quantization": {"quant_algo": "FP8"}}',
                    "model.safetensors": SAFETENSORS,
                }
            if status == 200 and filename not in files:
                status, code = 404, "EntryNotFound"
            body = files.get(filename, b"")
            digest, commit = (hashlib.sha1(content).hexdigest() for content in (body, files["config.json"]))
            self.send_response(status)
            headers = {"X-Error-Code": code, "X-Repo-Commit": commit, "ETag": digest, "Content-Length": len(body)}
            for key, value in (headers | {"Retry-After": 300} if status == 429 else headers).items():
                self.send_header(key, value)
            self.end_headers()
            self.wfile.write(body if self.command == "GET" else b"")

        do_HEAD = do_GET

        def log_message(self, *_):
            pass

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint, home = f"http://127.0.0.1:{server.server_port}", tmp_path / "home"
    # This process has read the environment already, and a command's will.
    for key, value in {"HF_ENDPOINT": endpoint, "HF_HOME": home, "HF_HUB_CACHE": home / "hub"}.items():
        monkeypatch.setenv(key, str(value))
    for key in ("HF_TOKEN", "HF_HUB_OFFLINE"):
        monkeypatch.delenv(key, raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, endpoint)
    known = {"ENDPOINT": endpoint, "HUGGINGFACE_CO_URL_TEMPLATE": template, "HF_HUB_OFFLINE": False}
    for key, value in (known | {"HF_HUB_CACHE": str(home / "hub"), "HF_TOKEN_PATH": str(home / "token")}).items():
        monkeypatch.setattr(constants, key, value)
    monkeypatch.setattr(file_download, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)  # 0.x has a copy
    slept = []
    monkeypatch.setattr(time, "sleep", slept.append)  # between the library's retries

    def stop():
        server.shutdown()
        server.server_close()

    yield SimpleNamespace(asked=asked, slept=slept, stop=stop)
    stop()
    set_offline(False)


def files_asked(hub):
    return {path for path in hub.asked if not path.startswith("/api/")}


def test_only_the_configuration_is_fetched_and_then_cached(hub, monkeypatch):
    report = onnxflops.count("hf:org/tiny", input_shapes=(1, 4))
    assert (report.model.name, report.model.format, report.totals.params) == ("org/tiny", "huggingface", params(2))
    assert files_asked(hub) == {f"/org/tiny/resolve/main/{name}" for name in ("config.json", "hf_quant_config.json")}

    hub.asked.clear()
    set_offline(True)
    assert onnxflops.count("hf:org/tiny", input_shapes=(1, 5)).totals.params == params(2)
    with pytest.raises(onnxflops.ModelError, match="offline mode is on"):
        onnxflops.count("hf:org/other", input_shapes=(1, 4))
    assert hub.asked == []


def test_the_quantization_and_the_type_come_from_other_files(hub):
    report = onnxflops.count("hf:org/fp8", prompt=4, generate=2)
    assert {item.dtype for item in report.totals.macs_by_dtype} == {"float8", "float16"}


def test_a_rate_limit_is_not_waited_out(hub):
    with pytest.raises(onnxflops.ModelError, match="limits the rate"):
        onnxflops.count("hf:org/busy", prompt=4)
    assert max(hub.slept, default=0) < 60


def test_an_unreachable_hub_leaves_the_cache(hub):
    onnxflops.count("hf:org/tiny", input_shapes=(1, 4))
    hub.stop()
    assert onnxflops.count("hf:org/tiny", input_shapes=(1, 4)).totals.params == params(2)
    with pytest.raises(onnxflops.ModelError, match=r"Cannot reach http://127\.0\.0\.1"):
        onnxflops.count("hf:org/other", input_shapes=(1, 4))


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("org/gated", "org/gated is gated.*HF_TOKEN"),
        ("org/absent", "has no model org/absent"),
        ("org/tiny@v9", "no revision 'v9'"),
        ("org/weights", "has no config.json"),
        ("org/down", "answered 503.*later"),
        ("a/b/c", "not a repository's name"),
        ("", "not a repository's name"),
    ],
)
def test_each_failure_has_its_message(name, message, hub):
    with pytest.raises(onnxflops.ModelError, match=message):
        onnxflops.count(f"hf:{name}", input_shapes=(1, 4))


def test_compare_takes_names_revisions_and_the_token(hub, cli):
    names = ["org/gated", "org/tiny@refs/pr/1", "org/tiny@1234567"]
    arguments = [*(f"hf:{name}" for name in names), "--prompt", 4, "--jobs", 1, "--format", "json"]
    rows = json.loads(cli("compare", *arguments, env={"HF_TOKEN": "hf_test"}).stdout)["models"]
    assert [(row["model"]["name"], row["totals"]["params"]) for row in rows] == [
        (name, params(layers)) for name, layers in zip(names, (2, 3, 4), strict=True)
    ]


def test_a_configuration_opens_no_connection(hub, folder_with):
    folder = folder_with({"model_type": "upernet", "hidden_size": 8, "backbone": "org/tiny"})
    with pytest.raises(onnxflops.ModelError, match=r"backbone.*--trust-code"):
        onnxflops.count(folder, input_shapes=(1, 3, 32, 32))
    assert hub.asked == []
    assert not constants.HF_HUB_OFFLINE
