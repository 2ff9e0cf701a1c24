import json

import onnx
import pytest

import onnxflops
from graphs import dense, with_unknown_op


@pytest.fixture
def folder(tmp_path):
    dense(tmp_path / "old.onnx", 100, 10)
    dense(tmp_path / "new.onnx", 100, 11)
    onnx.save(with_unknown_op(), tmp_path / "unknown.onnx")
    for name in ("old", "unknown"):
        (tmp_path / f"{name}.json").write_text(json.dumps(onnxflops.count(tmp_path / f"{name}.onnx").to_dict()))
    for name, options in {"batch8": {"batch": 8}, "fvcore": {"convention": "fvcore"}}.items():
        report = onnxflops.count(tmp_path / "old.onnx", **options).to_dict()
        (tmp_path / f"{name}.json").write_text(json.dumps(report, sort_keys=True))
    return tmp_path


@pytest.mark.parametrize(
    ("command", "status", "message"),
    [
        ("count new.onnx --max-macs 1.1K --max-flops 2200 --max-params 1.1k --strict", 0, ""),
        ("count new.onnx --max-macs 1099", 1, "1,100 MACs exceed --max-macs 1,099"),
        ("count new.onnx --max-flops 2K --max-params 0", 1, "parameters exceed"),
        ("count new.onnx --baseline old.json --max-growth 10%", 0, ""),
        ("count new.onnx --baseline old.json --max-growth 9.9", 1, "MACs grew from 1,000 to 1,100 (+10.00%)"),
        ("count old.onnx --baseline unknown.json --max-growth 99999%", 1, "baseline is only a lower bound"),
        ("count new.onnx --baseline batch8.json", 1, "another input size"),
        ("compare fvcore.json --max-flops 1.5K", 1, "counted under --convention fvcore"),
        ("compare old.json --training", 2, "counted in another way"),
        ("count unknown.onnx", 0, ""),
        ("count unknown.onnx --strict", 1, "lower bound"),
        ("count unknown.onnx --max-params 1T", 1, "lower bound"),
        ("count unknown.onnx --baseline old.json", 1, "lower bound"),
        ("compare old.onnx new.onnx --max-macs 1K", 1, "new.onnx: gate failed"),
        ("count new.onnx --max-memory 444B --max-weight-bytes 4.4kB", 0, ""),
        ("count new.onnx --max-weight-bytes 4KiB", 1, "4,400 bytes of weights exceed --max-weight-bytes 4,096"),
        ("count new.onnx --max-memory 4.4kB --training", 1, "bytes at the step's peak exceed --max-memory 4,400"),
        ("count new.onnx --max-macs lots", 2, "600M"),
        ("count new.onnx --max-growth 5%", 2, "--baseline"),
        ("count new.onnx --baseline old.onnx", 2, "not a whole JSON report"),
        ("count new.onnx --baseline old.json --training", 2, "without --training"),
    ],
)
def test_gates(cli, folder, command, status, message):
    done = cli(*command.split(), cwd=folder, status=status)
    assert message in done.stderr
    assert ("exact" in done.stdout or "lower bound" in done.stdout) == (
        status != 2
    )  # a failed gate still prints the report


@pytest.mark.parametrize(
    ("setting", "option"), [({"checkpointing": True}, "--checkpointing"), ({"lora": 4}, "--lora 4")]
)
def test_a_baseline_of_another_training_step_passes_no_gate(cli, folder, setting, option):
    saved = onnxflops.count(folder / "old.onnx", training=True).to_dict()
    (folder / "plain.json").write_text(json.dumps(saved))
    (folder / "other.json").write_text(json.dumps(saved | {"step": saved["step"] | setting}))
    cli("count", "old.onnx", "--training", "--baseline", "plain.json", cwd=folder)
    assert option in cli("count", "old.onnx", "--training", "--baseline", "other.json", cwd=folder, status=1).stderr
    assert "another rule" in onnxflops.diff(folder / "other.json", folder / "plain.json").warnings[0]
