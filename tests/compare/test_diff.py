import csv
import io
import json
import random
from dataclasses import dataclass, replace
from itertools import combinations
from pathlib import Path

import jsonschema
import onnx
import pytest
from markdown_it import MarkdownIt

import onnxflops
from graphs import chain, dense, model, with_unknown_op
from onnxflops._compare import edit_path
from onnxflops._render import render
from onnxflops._render.rows import View

ROOT = Path(__file__).parents[2]
SIDE, CHANNELS = 8, 4


@dataclass(frozen=True)
class Spec:
    op: str = "Conv"
    kernel: int = 3
    stride: int = 1
    channels: int = CHANNELS
    groups: int = 1
    name: str = ""


def network(specs, naming="{op}_{number}", side=SIDE):
    """A layer without a name is numbered among those of its op, as in Keras, or by place, as in nn.Sequential."""
    nodes, weights, names, channels = [], {}, [], CHANNELS
    for place, spec in enumerate(specs):
        number = sum(other.op == spec.op for other in specs[:place])
        names.append(spec.name or naming.format(op=spec.op.lower(), number=number, place=place))
        if spec.op == "Conv":
            weights[f"w{place}"] = (spec.channels, channels // spec.groups, spec.kernel, spec.kernel)
            attributes = f"pads = {[spec.kernel // 2] * 4}, strides = {[spec.stride] * 2}, group = {spec.groups}"
            nodes.append(f"t{place + 1} = Conv <{attributes}> (t{place}, w{place})")
            channels = spec.channels
        else:
            nodes.append(f"t{place + 1} = {spec.op}(t{place})")
    text = f"(float[1,{CHANNELS},{side},{side}] t0) => (float[] t{len(specs)}) {{ {' '.join(nodes)} }}"
    proto = model(text, **weights)
    for node, name in zip(proto.graph.node, names, strict=True):
        node.name = name
    return onnxflops.count(proto)


def conv_macs(kernel, side=SIDE):
    return side * side * CHANNELS * kernel * kernel * CHANNELS


def rows(diff):
    return [(change.before, change.after, change.macs) for change in diff.changes]


def assert_adds_up(diff):
    for key in ("macs", "flops", "params"):
        difference = getattr(diff.after.totals, key) - getattr(diff.before.totals, key)
        assert sum(getattr(change, key) for change in diff.changes) == getattr(diff, key) == difference


def random_spec(draw):
    if draw.random() < 0.4:
        return Spec(draw.choice(["Relu", "Tanh", "Softmax"]))
    return Spec("Conv", draw.choice([1, 3, 5]), draw.choice([1, 1, 1, 2]), draw.choice([2, 4, 4, 8]))


def test_the_rows_add_up_to_the_difference_of_the_totals_after_random_edits():
    draw = random.Random(0)
    for _ in range(120):
        old = [random_spec(draw) for _ in range(draw.randint(5, 12))]
        new = list(old)
        for _ in range(draw.randint(1, 4)):
            place = draw.randrange(len(new))
            edit = draw.choice([[], [random_spec(draw)], [random_spec(draw), new[place]]])
            new[place : place + 1] = edit
        namings = ["{op}_{number}", "{place}", "net/{op}{place}"]
        before = network(old, draw.choice(namings))
        after = network(new, draw.choice(namings), draw.choice([SIDE, SIDE, 12]))
        if draw.random() < 0.3:
            after = replace(after, model=replace(after.model, format="tflite"))
        diff = onnxflops.diff(before, after)
        assert_adds_up(diff)
        sizes = [abs(change.flops) for change in diff.changes]
        assert sizes == sorted(sizes, reverse=True)
        assert all(change.reason for change in diff.changes)
        for report, side in ((before, "before"), (after, "after")):
            named = [name for change in diff.changes if (name := getattr(change, side)) is not None]
            assert len(named) == len(set(named) & {layer.name for layer in report.layers})


@pytest.mark.parametrize("naming", ["{op}_{number}", "{place}"])
def test_one_inserted_layer_is_one_row_however_it_renumbers_the_rest(naming):
    draw = random.Random(1)
    choices = [Spec(kernel=1), Spec(kernel=3), Spec(kernel=3), Spec("Softmax"), Spec("Tanh")]
    for _ in range(25):
        old = draw.choices(choices, k=10)
        place, added = draw.randint(0, 10), draw.choice([*choices, Spec(kernel=5)])
        before, after = network(old, naming), network([*old[:place], added, *old[place:]], naming)
        macs = conv_macs(added.kernel) if added.op == "Conv" else 0
        assert [(old, macs) for old, _, macs in rows(onnxflops.diff(before, after))] == [(None, macs)]
        assert [(new, macs) for _, new, macs in rows(onnxflops.diff(after, before))] == [(None, -macs)]


def test_a_renumbered_layer_is_followed_when_it_changes_too():
    before = network([Spec(kernel=1), Spec("Relu"), Spec(kernel=3), Spec("Tanh")], "{place}")
    after = network([Spec("Softmax"), Spec(kernel=1), Spec("Relu"), Spec(kernel=5), Spec("Tanh")], "{place}")
    assert rows(onnxflops.diff(before, after)) == [("2", "3", conv_macs(5) - conv_macs(3)), (None, "0", 0)]


def test_names_say_which_of_equal_layers_it_was():
    assert rows(onnxflops.diff(chain(["a", "b", "c"]), chain(["a", "x", "b", "c"]))) == [(None, "x", 16)]
    assert rows(onnxflops.diff(chain(["fc1", "fc2", "fc3"]), chain(["fc1", "fc3"]))) == [("fc2", None, -16)]


@pytest.mark.parametrize("names", [("a", "b"), ("conv1", "conv2")])
def test_layers_that_keep_their_names_are_paired_by_them(names):
    first, second = names
    before = network([Spec(kernel=1, name=first), Spec(kernel=3, name=second)])
    traded = network([Spec(kernel=3, name=first), Spec(kernel=1, name=second)])
    step = conv_macs(3) - conv_macs(1)
    assert rows(onnxflops.diff(before, traded)) == [(first, first, step), (second, second, -step)]
    moved = network([Spec(kernel=5, name=second), Spec(kernel=1, name=first)])
    assert rows(onnxflops.diff(before, moved)) == [(second, second, conv_macs(5) - conv_macs(3))]


def test_a_changed_layer_keeps_its_name_although_it_now_looks_like_its_neighbour():
    before, after = (network([Spec(kernel=kernel) for kernel in kernels]) for kernels in ((1, 3, 5), (3, 5, 7)))
    assert [(old, new) for old, new, _ in rows(onnxflops.diff(before, after))] == [
        (name, name) for name in ("conv_2", "conv_1", "conv_0")
    ]


def test_an_activation_that_grew_is_one_change_whichever_layer_holds_it():
    apart = network([Spec(name="a"), Spec("Relu", name="b"), Spec(kernel=1, name="c"), Spec("Relu", name="d")])
    text = """(float[1,4,8,8] x) => (float[] y) {
        p = Conv <pads = [1, 1, 1, 1]> (x, v) q = Relu(p) r = Conv(q, w) y = Relu(r) }"""
    proto = model(text, v=(6, 4, 3, 3), w=(4, 6, 1, 1))
    for node, name in zip(proto.graph.node, ["first/Conv", "first/Relu", "last/Conv", "last/Relu"], strict=True):
        node.name = name
    diff = onnxflops.diff(apart, proto)
    assert_adds_up(diff)
    assert [(row.before, row.after, row.flops - 2 * row.macs, row.reason) for row in diff.changes] == [
        ("a", "first", 2 * SIDE * SIDE, "more output channels, 4 → 6"),
        ("c", "last", 0, "more input channels, 4 → 6"),
    ]


@pytest.mark.parametrize(
    ("old", "new", "reason"),
    [
        (Spec(), Spec(kernel=5), "a wider kernel, 3×3 → 5×5"),
        (Spec(), Spec(stride=2), "another stride, 1×1 → 2×2; a smaller output, 1×4×8×8 → 1×4×4×4"),
        (Spec(), Spec(channels=6), "more output channels, 4 → 6"),
        (Spec(), Spec(groups=2), "more groups, 1 → 2"),
        (Spec("Relu"), Spec("Softmax"), "Softmax in place of Relu"),
        (Spec("Relu"), Spec(), "Conv in place of Relu"),
        (Spec("Relu"), Spec("Flatten"), "now free: moves data"),
    ],
)
def test_the_reason_is_given_in_words(old, new, reason):
    (change,) = onnxflops.diff(*(network([replace(spec, name="layer")]) for spec in (old, new))).changes
    assert (change.before, change.after, change.reason) == ("layer", "layer", reason)


def test_a_pool_with_the_same_output_is_explained_by_its_input():
    reports = [network([Spec("ReduceMean")], side=side) for side in (8, 4)]
    assert [change.reason for change in onnxflops.diff(*reports).changes] == ["fewer inputs, 256 → 64"]


def test_another_convention_is_named_as_the_cause(tmp_path):
    path = dense(tmp_path / "net.onnx")
    diff = onnxflops.diff(onnxflops.count(path, convention="fvcore"), path)
    assert [(change.macs, change.flops, change.reason) for change in diff.changes] == [
        (0, 32, "counted by another rule")
    ]
    assert "another rule" in diff.warnings[0]


def test_an_uncounted_layer_is_a_row_and_the_difference_is_a_bound():
    whole = model("(float[1,8] x) => (float[] y) { y = MatMul(x, w) }", w=(8, 4))
    for sides, bound, sign in (
        ((whole, with_unknown_op()), "at_least", "≥"),
        ((with_unknown_op(), whole), "at_most", "≤"),
    ):
        diff = onnxflops.diff(*sides)
        (change,) = diff.changes
        assert (diff.bound, change.bound, change.before or change.after) == (bound, bound, "odd")
        assert "Mystery is uncounted" in change.reason
        assert f"| Difference | {sign} 0 | {sign} 0 | 0 |" in render(diff, "markdown", View())
        assert bound in render(diff, "csv", View())
    both = onnxflops.diff(with_unknown_op(), with_unknown_op())
    assert (both.bound, both.changes) == ("unknown", ())
    assert "? 0" in str(both)
    assert "odd (Mystery)" in str(both)


def test_markdown_stays_short_and_still_adds_up():
    names = [f"<b>|@team_{index}\n" for index in range(500)]
    text = render(onnxflops.diff(chain(["stem"]), chain(["stem", *names])), "markdown", View())
    assert len(text) < 5000
    tokens = MarkdownIt("commonmark").enable("table").parse(text)
    cells = [tokens[at + 2 : at + 6 : 3] for at, token in enumerate(tokens) if token.type == "tr_open"][5:]
    assert cells[0][0].children[0].content == "<b>|@team_0\\n"
    assert sum(int(macs.content.replace(",", "")) for _, macs in cells) == 500 * 16


def test_the_command_takes_a_saved_report_and_gates_the_growth(cli, tmp_path):
    saved = onnxflops.count(dense(tmp_path / "old.onnx", units=10)).to_dict()
    (tmp_path / "old.json").write_text(json.dumps(saved))
    dense(tmp_path / "new.onnx", units=11)
    done = cli("diff", "old.json", "new.onnx", "--max-growth", "10%", "--format", "json", cwd=tmp_path)
    diff = json.loads(done.stdout)
    jsonschema.validate(diff, json.loads((ROOT / "docs" / "report.schema.json").read_text()))
    reason = "more output features, 10 → 11"
    assert diff["changes"] == [
        {"before": "fc", "after": "fc", "macs": 8, "flops": 16, "params": 8, "reason": reason, "bound": "exact"}
    ]
    done = cli("diff", "old.json", "new.onnx", "--max-growth", "5%", "-o", "cost.md", cwd=tmp_path, status=1)
    assert "MACs grew from 80 to 88" in done.stderr
    assert f"| fc<br>{reason} | +8 | +16 | +8 |" in (tmp_path / "cost.md").read_text()
    assert "no html" in cli("diff", "old.json", "new.onnx", "-o", "cost.html", cwd=tmp_path, status=2).stderr


def test_a_side_that_is_not_one_model_is_refused(tmp_path):
    one = dense(tmp_path / "one.onnx")
    dense(tmp_path / "two.onnx")
    with pytest.raises(onnxflops.ModelError, match="holds 2 models"):
        onnxflops.diff(tmp_path, one)
    with pytest.raises(onnxflops.ModelError, match=r"absent\.onnx"):
        onnxflops.diff(one, tmp_path / "absent.onnx")
    onnx.save(model("(float[1,n] x) => (float[] y) { y = Relu(x) }"), tmp_path / "open.onnx")
    with pytest.raises(onnxflops.ModelError, match=r"open\.onnx"):
        onnxflops.diff(one, tmp_path / "open.onnx")


def test_a_report_of_the_first_release_takes_part():
    stored = ROOT / "fixtures" / "report_v1.json"
    assert list(csv.reader(io.StringIO(render(onnxflops.diff(stored, stored), "csv", View())))) == [
        ["before", "after", "macs", "flops", "params", "reason", "bound"]
    ]
    assert_adds_up(onnxflops.diff(stored, network([Spec(), Spec("Relu")])))


def test_compare_names_layers_only_for_related_models():
    before = network([Spec(), Spec(kernel=1), Spec()])
    related = onnxflops.compare([before, network([Spec(), Spec(kernel=5), Spec(kernel=1), Spec()])])
    assert f"All of it is in 'conv_1' (+{conv_macs(5):,} MACs): a new layer: Conv 5×5" in related.findings[0]
    unrelated = onnxflops.compare([before, network([Spec(kernel=5, channels=6), Spec(kernel=7, channels=2)])])
    assert len(unrelated.findings) == 2
    assert "conv_" not in " ".join(unrelated.findings)


def path_cost(old, new, steps):
    assert [[place for place in side if place is not None] for side in zip(*steps, strict=True)] == [
        list(range(len(items))) for items in (old, new)
    ]
    return sum(2 if None in (i, j) else 5 * (old[i][0] != new[j][0]) + 3 * (old[i][1] != new[j][1]) for i, j in steps)


def test_the_edit_path_is_the_cheapest_of_all():
    draw = random.Random(2)
    for _ in range(200):
        old, new = ([draw.choices("ab", k=3) for _ in range(draw.randint(1, 6))] for _ in range(2))
        least = min(
            2 * (len(old) + len(new) - 2 * pairs)
            + sum(5 * (a[0] != b[0]) + 3 * (a[1] != b[1]) for a, b in zip(ours, theirs, strict=True))
            for pairs in range(min(len(old), len(new)) + 1)
            for ours in combinations(old, pairs)
            for theirs in combinations(new, pairs)
        )
        assert path_cost(old, new, edit_path.cheapest_path(old, new, [5, 3], 2)) == least


def test_a_narrow_band_still_finds_scattered_edits(monkeypatch):
    monkeypatch.setattr(edit_path, "_MOST_CELLS", 4000)
    draw = random.Random(3)
    old = [(*draw.choices("abc", k=2), place) for place in range(200)]
    new = [*old[:20], ("x", "x", -1), *old[20:90], *old[91:170], ("x", "x", -2), *old[170:]]
    assert path_cost(old, new, edit_path.cheapest_path(old, new, [5, 3], 2)) == 3 * 2
    for length in (25, 60, 900):
        other = [(*draw.choices("abc", k=2), -1) for _ in range(length)]
        for one, two in ((old, other), (other, old)):
            assert path_cost(one, two, edit_path.cheapest_path(one, two, [5, 3], 2)) < 2 * (200 + length)
