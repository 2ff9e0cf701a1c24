import numpy as np
import pytest

import onnxflops
from graphs import ints, model, scalar

BRANCH = """(float[1,8] x, bool flag) => (float[1,8] y) {
    y = If(flag) <
        then_branch = twice () => (float[1,8] a) { h = MatMul(x, w)  a = MatMul(h, v) },
        else_branch = once () => (float[1,8] b) { b = MatMul(x, w) }>
}"""


def loop(condition, bound="bound", **constants):
    text = f"""(float[1,8] x) => (float[1,8] y) {{
        y = Loop({bound}, yes, x) <body = step (int64 i, bool go, float[1,8] h) => (bool more, float[1,8] next) {{
            next = MatMul(h, w)
            {condition}
        }}>
    }}"""
    return model(text, w=(8, 8), yes=np.array(True), **constants)


@pytest.mark.parametrize(("flag", "products"), [(True, 2), (False, 1)])
def test_only_the_taken_branch_counts_but_all_weights_do(flag, products):
    report = onnxflops.count(model(BRANCH, w=(8, 8), v=(8, 8)), input_values={"flag": flag})
    assert (report.totals.macs, report.totals.params, report.certainty) == (products * 8 * 8, 2 * 8 * 8, "exact")


def test_an_undecided_branch_is_measured():
    report = onnxflops.count(model(BRANCH, w=(8, 8), v=(8, 8)), input_data={"flag": np.array(True)})
    assert (report.totals.macs, report.certainty) == (2 * 8 * 8, "measured")


@pytest.mark.parametrize(
    ("condition", "bound", "trips"),
    [
        pytest.param("more = Identity(go)", 7, 7, id="bound"),
        pytest.param("more = Identity(go)", 10**9, 10**9, id="a billion trips are not walked"),
        pytest.param("more = Identity(go)", 0, 0, id="no trips"),
        pytest.param("more = Less(i, four)", 100, 5, id="condition first"),
        pytest.param("more = Less(i, four)", 3, 3, id="bound first"),
        pytest.param("more = Less(i, four)", 2**63 - 1, 5, id="no bound"),
    ],
)
def test_a_loop_counts_its_real_trips(condition, bound, trips):
    report = onnxflops.count(loop(condition, bound="n", n=np.int64(bound), four=np.int64(4)))
    assert (report.totals.macs, report.totals.flops, report.certainty) == (trips * 64, trips * 128, "exact")


def test_a_loop_that_the_data_ends_is_measured():
    proto = loop("top = ReduceMax<keepdims=0>(next)  more = Less(top, limit)", '""', limit=scalar(100))
    proto.graph.initializer[0].raw_data = (2 * np.eye(8, dtype=np.float32)).tobytes()
    report = onnxflops.count(proto, input_data={"x": np.ones((1, 8), np.float32)})
    assert (report.totals.macs, report.certainty) == (7 * 64, "measured")  # 2**7 is the first above 100


def test_an_endless_loop_is_stopped():
    with pytest.raises(onnxflops.ModelError, match=r"Timed out.*loop.*--timeout"):
        onnxflops.count(loop("more = Greater(i, minus)", '""', minus=np.int64(-1)), timeout=0.3)
    with pytest.raises(onnxflops.ModelError, match="never ends"):
        onnxflops.count(loop("more = Identity(go)", '""'))


def test_nested_loops_whose_inner_trips_vary():
    text = """(float[1,8] x) => (float[1,8] y) {
        y = Loop(five, "", x) <body = outer (int64 i, bool a, float[1,8] g) => (bool a2, float[1,8] g2) {
            a2 = Identity(a)
            g2 = Loop(i, "", g) <body = inner (int64 j, bool b, float[1,8] h) => (bool b2, float[1,8] h2) {
                b2 = Identity(b)  h2 = MatMul(h, w) }>
        }>
    }"""
    assert onnxflops.count(model(text, w=(8, 8), five=np.int64(5))).totals.macs == (0 + 1 + 2 + 3 + 4) * 64


def test_a_state_that_grows_is_counted_at_each_size():
    text = """(float[1,8] x) => (float[n,8] y) {
        y = Loop(three, "", x) <body = step (int64 i, bool a, float[m,8] h) => (bool b, float[k,8] longer) {
            b = Identity(a)  new = MatMul(h, w)  longer = Concat<axis=0>(h, new) }>
    }"""
    report = onnxflops.count(model(text, w=(8, 8), three=np.int64(3)))
    assert (report.totals.macs, report.outputs[0].shape) == ((1 + 2 + 4) * 64, (8, 8))


def test_scan_counts_the_first_step_on_a_zero_state_too():
    text = """(float[2,6,4] x) => (float[2,3] last, float[2,6,3] all) {
        last, all = Scan(zeros, x) <num_scan_inputs = 1, scan_input_axes = [1], scan_output_axes = [1],
            body = cell (float[2,3] h, float[2,4] xt) => (float[2,3] next, float[2,3] out) {
                a = MatMul(xt, w)  b = MatMul(h, u)  next = Add(a, b)  out = Identity(next) }>
    }"""
    report = onnxflops.count(model(text, w=(4, 3), u=(3, 3), zeros=np.zeros((2, 3), np.float32)))
    assert report.totals.macs == 6 * 2 * 3 * (4 + 3)
    assert report.totals.params == 4 * 3 + 3 * 3
    assert [output.shape for output in report.outputs] == [(2, 3), (2, 6, 3)]


def test_a_shape_that_a_loop_computes_is_exact():
    text = """(float[1] x) => (float[n] y) {
        size = Loop(three, "", one) <body = step (int64 i, bool a, int64[1] s) => (bool b, int64[1] doubled) {
            b = Identity(a)  doubled = Add(s, s) }>
        wide = Expand(x, size)  y = Relu(wide)
    }"""
    report = onnxflops.count(model(text, three=np.int64(3), one=ints(1)))
    assert (report.totals.flops, report.certainty) == (2**3, "exact")


def test_sequences_are_followed():
    text = """(float[6,8] x) => (float[n,4] y) {
        parts = SplitToSequence(x, two)
        mapped = SequenceMap(parts) <body = each (float[2,8] part) => (float[2,4] out) { out = MatMul(part, w) }>
        fewer = SequenceErase(mapped)
        y = ConcatFromSequence<axis=0>(fewer)
    }"""
    report = onnxflops.count(model(text, w=(8, 4), two=np.int64(2)))
    assert (report.totals.macs, report.outputs[0].shape) == (2 * 2 * 8 * 4, (4, 4))


def test_a_function_counts_at_each_call_with_its_own_attributes():
    text = """(float[1,2,8,8] x) => (float[1,2,h,w] y) {
        a = custom.Block<stride = [1, 1]>(x, k)  y = custom.Block<stride = [2, 2]>(a, k)
    }
    <domain: "custom", opset_import: ["" : 18]>
    Block <stride> (data, kernel) => (out) { out = Conv<strides: ints = @stride>(data, kernel) }"""
    totals = onnxflops.count(model(text, k=(2, 2, 1, 1))).totals
    assert (totals.macs, totals.params) == ((8 * 8 + 4 * 4) * 2 * 2, 4)


def test_a_data_dependent_shape_is_measured():
    text = (
        """(float[6,8] x, bool[6] keep) => (float[n,4] y) { rows = Compress<axis=0>(x, keep)  y = MatMul(rows, w) }"""
    )
    keep = np.array([1, 0, 1, 1, 0, 0], bool)
    measured = onnxflops.count(model(text, w=(8, 4)), input_data={"keep": keep})
    assert (measured.totals.macs, measured.certainty) == (3 * 8 * 4, "measured")


def test_a_body_can_end_a_loop_that_has_no_condition_input():
    proto = loop("more = Less(i, three)", "n", n=np.int64(10), three=np.int64(3))
    proto.graph.node[0].input[1] = ""
    assert onnxflops.count(proto).totals.macs == 4 * 64


def test_a_scan_of_opset_8_runs_for_each_row_of_its_batch():
    text = """(float[2,3] start, float[2,6,4] x) => (float[2,3] last) {
        last = Scan("", start, x) <num_scan_inputs = 1,
            body = cell (float[3] h, float[4] xt) => (float[3] next) { a = MatMul(xt, w)  next = Add(a, h) }> }"""
    report = onnxflops.count(model(text, opset=8, w=(4, 3)))
    assert (report.totals.macs, report.outputs[0].shape) == (2 * 6 * 4 * 3, (2, 3))


def test_the_first_step_of_an_unrolled_recurrence_counts():
    steps = " ".join(f"p{t} = MatMul(h{t}, u)  h{t + 1} = Add(p{t}, x)" for t in range(3))
    proto = model(f"(float[1,4] x) => (float[] h3) {{ {steps} }}", u=(4, 4), h0=np.zeros((1, 4), np.float32))
    assert onnxflops.count(proto).totals.flops == 3 * (2 * 16 + 4)
