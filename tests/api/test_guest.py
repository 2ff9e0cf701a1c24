import subprocess
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import onnx
import pytest

import onnxflops
from graphs import dense, model


@pytest.mark.parametrize("framework", ["torch", "keras"])
def test_counts_leave_the_process_and_its_other_threads_alone(framework):
    scenes = Path(__file__).with_name("guest_scenes.py")
    done = subprocess.run([sys.executable, scenes, framework], capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    assert done.stdout == "printed\n"
    assert done.stderr.endswith("printed\nlogged\nwarned\n")
    assert "from the model" not in done.stderr


def test_measured_onnx_counts_in_threads_leave_the_warnings_filters():
    text = "(float[1,8] x) => (float[] y) { e = Exp(x)  i = NonZero(e)  f = Cast<to=1>(i)  y = MatMul(f, w) }"
    models = [model(text, w=(8, units)) for units in range(1, 33)]
    onnxflops.count(models[0])  # imports what it needs
    before = list(warnings.filters)
    with ThreadPoolExecutor(8) as threads:
        macs = [report.totals.macs for report in threads.map(onnxflops.count, models)]
    assert macs == [2 * 8 * units for units in range(1, 33)]
    assert warnings.filters == before


def test_the_timeout_does_not_wait_for_a_step_that_never_looks_at_the_clock(tmp_path):
    dense(tmp_path / "m.onnx")
    released = threading.Event()

    def stuck(node):
        released.wait(120)
        return onnxflops.Cost()

    try:
        with pytest.raises(onnxflops.ModelError, match=r"Timed out after 1 s.*--timeout"):
            onnxflops.count(tmp_path / "m.onnx", timeout=1, rules={"MatMul": stuck})
    finally:
        released.set()


def test_the_timeout_bounds_a_long_graph_without_loops():
    nodes = " ".join(f"t{index + 1} = Relu(t{index})" for index in range(20_000))
    with pytest.raises(onnxflops.ModelError, match="Timed out"):
        onnxflops.count(model(f"(float[4] t0) => (float[] t20000) {{ {nodes} }}"), timeout=0.01)


def test_the_command_ends_at_its_timeout_inside_one_endless_kernel(cli, tmp_path):
    text = """(float[1,1,2000,2000] x) => (int64[] y) {
        pooled = LpPool<kernel_shape=[1000,1000]>(x)  y = NonZero(pooled) }"""  # 10^12 powers
    onnx.save(model(text), tmp_path / "m.onnx")
    assert "Timed out after 2 s" in cli("count", tmp_path / "m.onnx", "--timeout", 2, status=2).stderr


def test_code_in_the_worker_cannot_read_the_requests_from_standard_input(tmp_path):
    dense(tmp_path / "m.onnx")
    (tmp_path / "net.py").write_text(
        "import os, onnx\n"
        "assert os.path.samestat(os.fstat(0), os.stat(os.devnull)) and os.read(0, 1) == b''\n"
        f"net = onnx.load({str(tmp_path / 'm.onnx')!r})\n"
    )
    assert onnxflops.count(f"{tmp_path / 'net.py'}:net", timeout=120).totals.macs == 8 * 4
