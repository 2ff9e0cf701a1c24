import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import onnxflops
from graphs import dense
from networks import CNN_MACS
from onnxflops._api.cache import Cache
from onnxflops._api.caching import slot_for
from onnxflops._api.model_files import identified
from onnxflops._api.options import read_options
from onnxflops._api.running import Launcher
from onnxflops._report.results import Report


@pytest.fixture
def tflite(small_cnn, tmp_path):
    return shutil.copy(small_cnn / "cnn.tflite", tmp_path)


def count(model, **options):
    """The report, and whether it came from the cache."""
    stages = []
    return Launcher(stages.append).count(model, read_options(**options)), not stages


def key(model, **options):
    return slot_for(identified(model), read_options(**options)).key


def test_a_repeated_count_in_any_format_starts_no_worker_and_imports_no_framework(cli, small_cnn):
    first = cli("count", small_cnn / "cnn.pb", "--format", "json")
    assert first.stderr == ""  # TensorFlow's log noise stays in the worker
    for format in ("json", "table", "html"):
        again = cli("count", small_cnn / "cnn.pb", "--format", format, env={"PYTHONPROFILEIMPORTTIME": "1"})
        imported = {line.rpartition("|")[2].strip() for line in again.stderr.splitlines()}
        assert "typer" in imported
        assert not imported & {"tensorflow", "onnx", "onnxruntime"}
        assert format != "json" or again.stdout == first.stdout
    assert count(small_cnn / "cnn.pb")[1]


def test_the_key_is_the_content_not_the_path_or_the_time(tflite, small_cnn, tmp_path):
    assert not count(tflite)[1]
    report, cached = count(shutil.copy(tflite, tmp_path / "renamed.bin"))
    assert (cached, report.model.name, report.totals.macs) == (True, "renamed.bin", CNN_MACS)
    assert not count(tflite, cache=False)[1]
    times = os.stat(tflite)  # noqa: PTH116
    shutil.copy(small_cnn / "int8.tflite", tflite)
    os.utime(tflite, ns=(times.st_atime_ns, times.st_mtime_ns))
    report, cached = count(tflite)
    assert (cached, report.totals.macs_by_dtype[0].dtype) == (False, "int8")


def test_all_of_a_saved_model_is_in_the_key(small_cnn, tmp_path):
    folder = shutil.copytree(small_cnn / "saved", tmp_path / "saved")
    keys = [key(folder)]
    assert key(folder / "saved_model.pb") == keys[0]
    for file in sorted((folder / "variables").iterdir()):
        file.write_bytes(file.read_bytes()[::-1])
        keys.append(key(folder))
    assert len(set(keys)) == 3


@pytest.mark.parametrize("part", ["m.META", "m.index", "m.data-00000-of-00001", "m", "checkpoint"])
def test_all_of_a_checkpoint_is_in_the_key(tmp_path, part):
    for name in ("m.META", part):
        (tmp_path / name).write_text("before")
    before = key(tmp_path)
    (tmp_path / part).write_text("after")
    assert key(tmp_path) != before


def test_every_option_that_matters_is_in_the_key(tflite):
    variants = [
        *({}, {"batch": 2}, {"input_shapes": (1, 8, 8, 3)}, {"dims": {"n": 1}}, {"signature": "s"}),
        *({"output_nodes": ["y"]}, {"validate": False}, {"training": True}, {"skip_zeros": True}),
        *({"convention": "torch"}, {"input_values": {"x": 1}}, {"input_values": {"x": 2}}),
        *({"input_data": {"x": np.arange(5000) == at}} for at in (2500, 2501)),
    ]
    assert len({key(tflite, **options) for options in variants}) == len(variants)
    assert key(tflite, timeout=5) == key(tflite)


def test_code_is_never_cached(tmp_path, tflite):
    (tmp_path / "m.py").write_text("import onnx\nnet = onnx.load(__file__ + '.onnx')\n")
    for units in (4, 5):
        dense(tmp_path / "m.py.onnx", units=units)
        assert onnxflops.count(f"{tmp_path}/m.py:net").totals.macs == 8 * units
    assert slot_for(identified(tflite), read_options(trust_code=True)) is None


def test_a_model_that_changes_while_it_is_counted_is_not_stored(tflite, small_cnn, cache_folder):
    slot, report = slot_for(identified(tflite), read_options()), count(tflite, cache=False)[0]
    shutil.copy(small_cnn / "int8.tflite", tflite)
    slot.write(report)
    assert list(cache_folder.iterdir()) == []


@pytest.fixture
def report(tmp_path):
    return Report.from_dict(onnxflops.count(dense(tmp_path / "m.onnx")).to_dict())


KEYS = [f"{number:064x}" for number in range(20)]


def test_a_damaged_entry_is_a_miss(report, cache_folder):
    Cache().put(KEYS[0], report)
    (entry,) = cache_folder.iterdir()
    sound = entry.read_bytes()
    flipped = sound[:100] + bytes([sound[100] ^ 1]) + sound[101:]
    for damaged in (b"", sound[:-9], flipped, b"{}"):
        entry.write_bytes(damaged)
        assert Cache().get(KEYS[0]) is None
    (cache_folder / f"{KEYS[1]}.json.gz").write_bytes(sound)
    assert Cache().get(KEYS[1]) is None
    Cache().put(KEYS[0], report)
    assert Cache().get(KEYS[0]) == report


def test_the_size_is_bounded_and_only_our_files_go(report, cache_folder):
    cache = Cache(most_bytes=3000)
    (cache_folder / "notes.txt").write_bytes(bytes(5000))
    (killed_midway := cache_folder / ".ab.onnxflops-partial").write_bytes(b"half")
    os.utime(killed_midway, (0, 0))
    for age, name in enumerate(KEYS):
        cache.put(name, report)
        os.utime(cache_folder / f"{name}.json.gz", (age, age))
        assert cache.get(KEYS[0]) == report  # and so it is the most recently used
    assert sum(path.stat().st_size for path in cache_folder.glob("*.gz")) <= 3000
    assert (cache.get(KEYS[1]), cache.get(KEYS[-1])) == (None, report)
    assert [path.name for path in cache_folder.iterdir() if path.suffix != ".gz"] == ["notes.txt"]


def test_an_entry_is_whole_while_other_runs_rewrite_it(report):
    def use(turn):
        Cache().put(KEYS[0], report)
        return Cache().get(KEYS[0])

    with ThreadPoolExecutor(8) as pool:
        assert set(pool.map(use, range(200))) == {report}


def test_parallel_runs_may_evict_one_anothers_entries(report):
    def use(turn):
        Cache(most_bytes=2000).put(KEYS[turn % 6], report)
        return [Cache().get(key) for key in KEYS[:6]]

    with ThreadPoolExecutor(8) as pool:
        assert set().union(*pool.map(use, range(100))) == {None, report}


def test_a_full_or_unwritable_disk_costs_only_the_cache(cli, tflite, cache_folder, tmp_path):
    resource = pytest.importorskip("resource")
    full = cli("count", tflite, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (300, 300)))
    assert list(cache_folder.iterdir()) == []
    (tmp_path / "file").touch()  # not even root can make a folder inside a file
    unwritable = cli("count", tflite, env={"ONNXFLOPS_CACHE_DIR": str(tmp_path / "file" / "cache")})
    assert f"{CNN_MACS:,}" in full.stdout
    assert unwritable.stdout == full.stdout
