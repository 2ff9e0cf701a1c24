import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from onnxflops import ModelError
from onnxflops._api.syntax import (
    parse_bandwidth,
    parse_bytes,
    parse_device_memory,
    parse_dim,
    parse_peak_flops,
    parse_percentage,
    parse_shape,
    parse_size,
    parse_value,
)


@given(
    name=st.sampled_from([None, "x", "x:0", "scope/in put:0", "a=b"]),
    sizes=st.lists(st.none() | st.integers(0, 10**12), min_size=1, max_size=6),
    separator=st.sampled_from([",", ", ", "x", " x ", "×", " "]),
    brackets=st.sampled_from(["{}", "({})", "[{}]", "( {}, )", "torch.Size([{}])"]),
    unknown=st.sampled_from(["None", "?", "-1"]),
    dtype=st.sampled_from([None, "int64", "float16"]),
)
def test_every_spelling_of_a_shape_reads_back(name, sizes, separator, brackets, unknown, dtype):
    text = brackets.format(separator.join(unknown if size is None else str(size) for size in sizes))
    assert parse_shape(f"{name}=" * bool(name) + text + f":{dtype}" * bool(dtype)) == (name, tuple(sizes), dtype)


@pytest.mark.parametrize(
    "text", ["", "1,,3", "1.5,2", "-2,3", "(1,2", "1,2:text", "a,b", "1e3", "\u0661,\u0662", "9" * 30]
)
def test_what_is_no_shape_is_refused(text):
    with pytest.raises(ModelError):
        parse_shape(text)


@given(st.integers(0, 10**6), st.integers(0, 999), st.sampled_from([("k", 3), ("M", 6), (" G", 9), ("T", 12)]))
def test_sizes_are_exact(whole, thousandths, unit):
    assert parse_size(f"{whole}.{thousandths:03}{unit[0]}") == (1000 * whole + thousandths) * 10 ** (unit[1] - 3)
    assert parse_size(f"{whole:,}") == parse_size(f"{whole:_}") == parse_size(f"{whole}e0") == whole


@pytest.mark.parametrize("text", ["", "M", "-1", "1,5G", "1,500G", "nan", "inf", "1e999", "5 MB", "1.2.3"])
def test_what_is_no_size_is_refused(text):
    with pytest.raises(ModelError):
        parse_size(text)


@pytest.mark.parametrize(
    ("text", "value"), [("v=16000", 16000), ("v=True", True), ("v=.5", 0.5), ("v=1,2", [1, 2]), ("v=hello", "hello")]
)
def test_values(text, value):
    assert parse_value(text) == ("v", value)


@given(st.text() | st.text("0123456789,x=:()[]?-. eEMG%_", max_size=16))
def test_any_text_is_read_or_refused(text):
    with contextlib.suppress(ModelError):
        assert all(size is None or 0 <= size < 2**63 for size in parse_shape(text)[1])
    for parse in (parse_size, parse_bytes, parse_percentage, lambda text: parse_dim(text)[1]):
        with contextlib.suppress(ModelError):
            assert parse(text) >= 0


@pytest.mark.parametrize(
    ("text", "size"),
    [("256KiB", 2**18), ("1.5 MiB", 3 * 2**19), ("80GB", 80 * 10**9), ("2k", 2000), ("5B", 5), ("55,296 B", 55296)],
)
def test_bytes(text, size):
    assert parse_bytes(text) == size


@pytest.mark.parametrize("text", ["", "KiB", "1iB", "1,500KB", "8Mbit", "-1KB"])
def test_what_is_no_number_of_bytes_is_refused(text):
    with pytest.raises(ModelError, match="256KiB"):
        parse_bytes(text)


@pytest.mark.parametrize("parse", [parse_bandwidth, parse_device_memory, parse_peak_flops])
def test_a_device_s_figure_needs_its_unit(parse):
    assert [parse(text) for text in ("24G", "256K", "2e12", None)] == [24 * 10**9, 256_000, 2 * 10**12, None]
    for text in ("24", "24576", "0G"):
        with pytest.raises(ModelError, match="24GiB"):
            parse(text)
