import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context

import onnx
import psutil
import pytest

import onnxflops
from graphs import dense, endless_loop
from networks import CNN_MACS


def outcomes(comparison):
    return {item["model"]["name"]: item.get("error") or item["totals"]["macs"] for item in comparison["models"]}


def wait_for(condition):
    end = time.monotonic() + 120
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


@pytest.fixture
def zoo(tmp_path):
    (folder := tmp_path / "zoo").mkdir()
    for units in range(1, 7):
        dense(folder / f"net{units}.onnx", units=units)
    return folder


ZOO = {f"net{units}.onnx": 8 * units for units in range(1, 7)}


def test_failures_crashes_and_timeouts_become_rows_and_the_rest_finish(cli, zoo, tmp_path):
    (zoo / "broken.tflite").write_bytes(b"")
    (zoo / "README.md").write_text("not a model")
    (zoo / "words.index").touch()
    (zoo / "deeper").mkdir()
    (zoo / "deeper" / "back").symlink_to(zoo)
    onnx.save(endless_loop(), zoo / "deeper" / "endless.onnx")
    (tmp_path / "crash.py").write_text("import os\nos.abort()\n")
    done = cli("compare", f"{tmp_path}/crash.py:net", zoo, "--jobs", 2, "--timeout", 8, "--format", "json", status=1)
    rows = outcomes(json.loads(done.stdout))
    assert "crashed" in rows.pop("crash.py:net")
    assert "empty" in rows.pop("broken.tflite")
    assert "Timed out" in rows.pop("endless.onnx")
    assert rows == ZOO


@pytest.mark.parametrize(("most_tasks", "workers"), [(250, 1), (3, 2)])
def test_a_worker_serves_many_models_before_it_is_renewed(zoo, monkeypatch, most_tasks, workers):
    monkeypatch.setattr("onnxflops_converters.files.worker._MOST_TASKS", most_tasks)
    before = set(psutil.Process().children())
    seen, done = set(), threading.Event()

    def watch():
        while not done.wait(0.01):
            seen.update(set(psutil.Process().children()) - before)

    threading.Thread(target=watch).start()
    comparison = onnxflops.compare([zoo], jobs=1)
    done.set()
    assert outcomes(comparison.to_dict()) == ZOO
    assert len(seen) == workers
    assert not any(worker.is_running() for worker in seen)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_run_leaves_nothing_behind_and_resumes(cli, small_cnn, tmp_path, cache_folder, ending):
    (scratch := tmp_path / "scratch").mkdir()
    first = shutil.copy(small_cnn / "cnn.tflite", tmp_path)
    onnx.save(endless_loop(), tmp_path / "endless.onnx")
    command = [sys.executable, "-m", "onnxflops", "compare", first, tmp_path / "endless.onnx", "--jobs", "2"]
    run = subprocess.Popen(
        command,
        env=os.environ | {"TMPDIR": str(scratch)},
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits it ignored
    )
    try:
        wait_for(lambda: list(cache_folder.glob("*.gz")))
        workers = psutil.Process(run.pid).children(recursive=True)
    finally:
        run.send_signal(ending)
    assert "Traceback" not in run.communicate(timeout=60)[1]
    assert workers
    wait_for(lambda: all(not w.is_running() or w.status() == psutil.STATUS_ZOMBIE for w in workers))
    assert list(scratch.iterdir()) == []
    # No worker could start and count within this time-out.
    assert f"{CNN_MACS:,}" in cli("compare", first, "--timeout", 0.001).stdout


def test_a_bug_of_ours_costs_one_row_but_is_raised_for_debugging(zoo, monkeypatch):
    monkeypatch.setattr("onnxflops._api.tasks.count", lambda *_: [][0])
    models = [onnx.load(zoo / "net1.onnx")]
    with pytest.raises(IndexError):
        onnxflops.compare(models)
    monkeypatch.setattr("onnxflops._api.running.Launcher._needs_worker", lambda *_: False)
    with pytest.raises(IndexError):
        onnxflops.compare([zoo])
    monkeypatch.delenv("ONNXFLOPS_DEBUG")
    assert "please report it" in onnxflops.compare(models).models[0].error


def test_any_executor(zoo):
    with ProcessPoolExecutor(2, mp_context=get_context("spawn")) as executor:
        assert outcomes(onnxflops.compare([zoo], executor=executor).to_dict()) == ZOO


def test_a_later_call_on_an_executor_sees_an_edited_module(tmp_path):
    (tmp_path / "net.py").write_text("import onnx, settings\nnet = onnx.load(settings.FILE)")
    with ThreadPoolExecutor(1) as executor:
        for width in (3, 20):
            dense(file := tmp_path / f"{width}.onnx", 100, width)
            (tmp_path / "settings.py").write_text(f"FILE = {str(file)!r}")
            (report,) = onnxflops.compare([f"{tmp_path / 'net.py'}:net"], executor=executor).models
            assert report.totals.macs == 100 * width


def test_a_dask_cluster_that_loses_a_worker_midway(cli, zoo, tmp_path):
    from distributed import LocalCluster

    (tmp_path / "slow.py").write_text(
        f"""import onnx, os, pathlib, time
started = pathlib.Path({str(tmp_path / "started")!r})
if not started.exists():
    started.with_suffix(".new").write_text(str(os.getppid()))
    started.with_suffix(".new").rename(started)
    time.sleep(600)
net = onnx.load({str(zoo / "net1.onnx")!r})
"""
    )
    killed = []

    def kill_its_worker():
        wait_for((tmp_path / "started").exists)
        worker = psutil.Process(int((tmp_path / "started").read_text()))
        assert worker in psutil.Process().children(recursive=True)
        worker.kill()
        killed.append(worker.pid)

    settings = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": tmp_path / "dask"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **settings) as cluster:
        threading.Thread(target=kill_its_worker).start()
        address = cluster.scheduler_address
        done = cli("compare", "slow.py:net", "zoo", "--scheduler", address, "--format", "json", cwd=tmp_path)
    assert killed
    assert outcomes(json.loads(done.stdout)) == {"slow.py:net": 8, **ZOO}
