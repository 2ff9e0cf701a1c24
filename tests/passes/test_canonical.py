"""Each spelling of a function costs what the fused op does, and a near miss does not."""

import math

import numpy as np
import pytest

import onnxflops
from graphs import ints, model, scalar

ELEMENTS = 8 * 8 * 8
NUMBERS = {"zero": 0, "half": 0.5, "one": 1, "two": 2, "three": 3, "six": 6, "eight": 8, "seven": 7, "eps": 1e-5}
NUMBERS |= {"root2": math.sqrt(2), "cubic": 0.044715, "root2pi": math.sqrt(2 / math.pi), "sixth": 1 / 6, "quick": 1.702}
NUMBERS |= {"twice_root2pi": 2 * math.sqrt(2 / math.pi), "twenty": 20, "low": -20, "huge": 1e30, "thousand": 1000}
CONSTANTS = {name: scalar(value) for name, value in NUMBERS.items()}
CONSTANTS |= {"last": ints(-1), "middle": ints(1), "gamma": (8,), "beta": (8,), "positions": (1, 8, 8)}

CENTRE = "m = ReduceMean(x, last)  d = Sub(x, m)"
DEVIATION = "q = Pow(d, two)  v = ReduceMean(q, last)  e = Add(v, eps)  s = Sqrt(e)"
NORM = f"{CENTRE} {DEVIATION}  n = Div(d, s)"
SPELLINGS = {
    "layer norm": (f"{NORM}  g = Mul(n, gamma)  y = Add(g, beta)", "LayerNormalization", 7),
    "layer norm without weights": (f"{NORM}  y = Identity(n)", "LayerNormalization", 7),
    "layer norm from moments": (
        """m = ReduceMean(x, last)  q = Mul(x, x)  mq = ReduceMean(q, last)  mm = Mul(m, m)  v = Sub(mq, mm)
        c = Relu(v)  e = Add(c, eps)  s = Sqrt(e)  r = Reciprocal(s)  inv = Mul(r, gamma)
        a = Mul(x, inv)  b = Mul(m, inv)  rest = Sub(beta, b)  y = Add(a, rest)""",
        "LayerNormalization",
        7,
    ),
    "layer norm from sums": (
        """t = ReduceSum<keepdims=0>(x, last)  u = Unsqueeze(t, last)  m = Div(u, eight)  d = Sub(x, m)
        q = ReduceSumSquare(d, last)  v = Div(q, eight)  s = Sqrt(v)  y = Div(d, s)""",
        "LayerNormalization",
        7,
    ),
    "layer norm with a statistic in another layout": (
        f"""{CENTRE} {DEVIATION}  t = Transpose<perm=[0,2,1]>(s)  b = Transpose<perm=[0,2,1]>(t)  y = Div(d, b)""",
        "LayerNormalization",
        7,
    ),
    "rms norm": (
        "q = Pow(x, two)  v = ReduceMean(q, last)  e = Add(v, eps)  s = Sqrt(e)  n = Div(x, s)  y = Mul(gamma, n)",
        "RMSNormalization",
        4,
    ),
    "softmax": (
        "m = ReduceMax(x, last)  d = Sub(x, m)  e = Exp(d)  s = ReduceSum(e, last)  y = Div(e, s)",
        "Softmax",
        5,
    ),
    "plain softmax": ("e = Exp(x)  s = ReduceSum(e, last)  r = Reciprocal(s)  y = Mul(r, e)", "Softmax", 5),
    "gelu": ("a = Div(x, root2)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)", "Gelu", 5),
    "gelu from erfc": (
        "h = Mul(half, x)  n = Neg(x)  a = Div(n, root2)  b = Erf(a)  c = Sub(one, b)  y = Mul(h, c)",
        "Gelu",
        5,
    ),
    "tanh gelu": (
        """p = Pow(x, three)  a = Mul(p, cubic)  b = Add(x, a)  c = Mul(root2pi, b)  t = Tanh(c)  u = Add(t, one)
        h = Mul(x, half)  y = Mul(h, u)""",
        "Gelu",
        5,
    ),
    "prelu": ("p = Relu(x)  n = Neg(x)  r = Relu(n)  a = Neg(gamma)  m = Mul(a, r)  y = Add(p, m)", "PRelu", 2),
    "prelu across transposes": (
        """p = Relu(x)  n = Neg(x)  r = Relu(n)  t = Transpose<perm=[1,2,0]>(r)  m = Mul(gamma, t)
        b = Transpose<perm=[2,0,1]>(m)  y = Add(p, b)""",
        "PRelu",
        2,
    ),
    "prelu with one slope": ("p = Relu(x)  n = Neg(x)  r = Relu(n)  m = Mul(half, r)  y = Sub(p, m)", "LeakyRelu", 2),
    "selection by products": (
        """c = Less(x, z)  n = Not(c)  f = Cast<to=1>(c)  g = Cast<to=1>(n)  a = Mul(f, x)  b = Mul(z, g)
        y = Add(b, a)""",
        "Less",
        1,
    ),
    "work that only lends its shape": ("e = Exp(x)  s = Shape(e)  o = Expand(two, s)  y = Mul(x, o)", "Mul", 1),
    "l2 norm": (
        "n = ReduceL2(x, last)  c = Clip(n, eps)  s = Shape(x)  e = Expand(c, s)  y = Div(x, e)",
        "LpNormalization",
        3,
    ),
    "elu with unit scales": ("a = Mul(x, one)  e = Elu(a)  y = Mul(one, e)", "Elu", 4),
    "silu": ("b = Mul(one, x)  s = Sigmoid(b)  y = Mul(x, s)", "Swish", 2),
    "silu by division": ("n = Neg(x)  e = Exp(n)  d = Add(one, e)  y = Div(x, d)", "Swish", 2),
    "silu that overflows": ("e = Exp(x)  d = Add(one, e)  s = Div(e, d)  y = Mul(x, s)", "Swish", 2),
    "silu by tanh": ("h = Mul(x, half)  t = Tanh(h)  m = Mul(h, t)  y = Add(h, m)", "Swish", 2),
    "quick gelu": ("b = Mul(quick, x)  s = Sigmoid(b)  y = Mul(x, s)", "Swish", 3),
    "quick gelu by division": ("b = Mul(quick, x)  n = Neg(b)  e = Exp(n)  d = Add(one, e)  y = Div(x, d)", "Swish", 3),
    "quick gelu fused": ("y = com.microsoft.QuickGelu(x)", "QuickGelu", 3),
    "gelu by a sigmoid": (
        "p = Pow(x, three)  a = Mul(p, cubic)  b = Add(x, a)  c = Mul(twice_root2pi, b)  s = Sigmoid(c)  y = Mul(x, s)",
        "Gelu",
        5,
    ),
    "hard swish": ("a = Add(x, three)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Mul(m, sixth)", "HardSwish", 5),
    "hard swish by its sigmoid": ("s = HardSigmoid<alpha=0.1666667>(x)  y = Mul(s, x)", "HardSwish", 5),
}
NEAR_MISSES = {
    "variance over another axis": f"{CENTRE}  {DEVIATION.replace('last', 'middle')}  y = Div(d, s)",
    "unbiased variance": f"{CENTRE}  q = ReduceSumSquare(d, last)  v = Div(q, seven)  s = Sqrt(v)  y = Div(d, s)",
    "divided by the variance": f"{CENTRE}  q = Mul(d, d)  v = ReduceMean(q, last)  y = Div(d, v)",
    "a mean that meets other rows": NORM.replace("(x, last)", "<keepdims=0>(x, last)") + "  y = Identity(n)",
    "a deviation of other rows": f"{CENTRE} {DEVIATION}  t = Transpose<perm=[1,0,2]>(s)  y = Div(d, t)",
    "the deviation is needed elsewhere": f"{NORM}  y = Concat<axis=-1>(n, s)",
    "softmax of other rows": "e = Exp(x)  t = ReduceSum(e, last)  s = Transpose<perm=[0,2,1]>(t)  y = Div(e, s)",
    "erf of another scale": "a = Div(x, two)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)  y = Mul(d, half)",
    "gelu's gate on another tensor": "a = Div(x, root2)  b = Erf(a)  c = Add(b, one)  d = Mul(z, c)  y = Mul(d, half)",
    "silu of a clipped factor": "c = Clip(x, low, twenty)  s = Sigmoid(x)  y = Mul(c, s)",
    "silu of a factor with a far bound": "c = Min(x, huge)  s = Sigmoid(x)  y = Mul(c, s)",
    "silu of a clipped gate": "c = Min(x, thousand)  s = Sigmoid(c)  y = Mul(x, s)",
    "silu of a softly capped factor": """d = Div(x, thousand)  t = Tanh(d)  c = Mul(t, thousand)  s = Sigmoid(x)
        y = Mul(c, s)""",
    "gelu of a clipped gate": """k = Clip(x, low, twenty)  a = Div(k, root2)  b = Erf(a)  c = Add(b, one)  d = Mul(x, c)
        y = Mul(d, half)""",
    "hard swish with a third kink": """a = Add(x, three)  c = Clip(a, zero, six)  k = Min(x, huge)  m = Mul(k, c)
        y = Mul(m, sixth)""",
    "silu with a transposed gate": "t = Transpose<perm=[0,2,1]>(x)  s = Sigmoid(t)  y = Mul(x, s)",
    "selection by two conditions": """c = Less(x, z)  d = Less(z, x)  n = Not(d)  f = Cast<to=1>(c)  g = Cast<to=1>(n)
        a = Mul(f, x)  b = Mul(z, g)  y = Add(b, a)""",
    "softmax with a clipped sum": "e = Exp(x)  c = Min(e, huge)  s = ReduceSum(c, last)  y = Div(e, s)",
    "layer norm of a clipped numerator": f"{CENTRE} {DEVIATION}  c = Min(d, huge)  y = Div(c, s)",
    "hard swish of another shift": "a = Add(x, two)  c = Clip(a, zero, six)  m = Mul(x, c)  y = Mul(m, sixth)",
}


def count(nodes):
    return onnxflops.count(model(f"(float[8,8,8] x, float[8,8,8] z) => (float[] y) {{ {nodes} }}", **CONSTANTS))


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_costs_what_the_fused_op_does(name):
    nodes, op, each = SPELLINGS[name]
    assert [(node.op, node.flops) for node in count(nodes).nodes if node.flops] == [(op, each * ELEMENTS)]


@pytest.mark.parametrize("name", NEAR_MISSES)
def test_something_else_does_not_match(name):
    ops = {node.op for node in count(NEAR_MISSES[name]).nodes}
    assert not ops & {"Gelu", "HardSwish", "LayerNormalization", "Softmax", "Swish", "Where"}


def test_layers_that_differ_in_one_constant_or_attribute_are_judged_apart():
    report = count("""a = HardSigmoid<alpha=0.1666667>(x)  b = Mul(a, x)  c = HardSigmoid<alpha=0.3>(b)  d = Mul(c, b)
        e = Mul(d, one)  f = Sigmoid(e)  g = Mul(d, f)  h = Mul(g, two)  i = Sigmoid(h)  y = Mul(g, i)""")
    assert [node.flops // ELEMENTS for node in report.nodes] == [5, 4, 1, 2, 3]


def test_a_position_embedding_is_not_a_norms_shift():
    assert count(f"{NORM}  y = Add(n, positions)").totals.flops == (7 + 1) * ELEMENTS


@pytest.mark.parametrize(
    ("steps", "each"),
    [
        ("a = Mul(x, half)  b = Add(a, zero)  c = Sub(b, zeros)  p = Div(c, ones)", 0),
        ("a = Mul(x, half)  b = Add(a, one)  c = Sub(b, beta)  p = Div(c, gamma)", 2),
        ("a = Mul(x, half)  p = Mul(a, gamma)", 1),
        ("a = Mul(x, gamma)  p = Add(a, zeros)", 2),  # an untrained batch norm
        ("a = Add(x, beta)  p = Add(a, positions)", 2),
        ("p = Sub(zero, x)", 1),
    ],
)
def test_preprocessing_is_at_most_one_scale_and_one_shift(steps, each):
    text = f"(float[8,8,8] x) => (float[] y) {{ {steps}  y = MatMul(p, w) }}"
    graph = model(text, w=(8, 8), zeros=np.zeros(8, np.float32), ones=np.ones(8, np.float32), **CONSTANTS)
    assert onnxflops.count(graph).totals.flops == (2 * 8 + each) * ELEMENTS


@pytest.mark.parametrize(
    "ending",
    [
        "f = Cast<to=1>(c)  m = Mul(f, both)  r = Reshape(bias, channels)  y = Add(m, r)",
        """d = Div(bias, both)  w = Floor(d)  i = Cast<to=6>(w)  r = Reshape(i, channels)  a = Add(c, r)
        f = Cast<to=1>(a)  y = Mul(f, both)""",
    ],
    ids=["added as floats", "quantized at run time"],
)
def test_the_bias_of_a_dynamically_quantized_convolution_is_free(ending):
    text = f"""(float[1,3,8,8] x) => (float[] y) {{
        q, scale, point = DynamicQuantizeLinear(x)  both = Mul(scale, half)  c = ConvInteger(q, kernel, point)  {ending}
    }}"""
    graph = model(text, kernel=np.ones((4, 3, 3, 3), np.uint8), bias=(4,), channels=ints(1, -1, 1, 1), **CONSTANTS)
    assert onnxflops.count(graph).totals.flops == 2 * 6 * 6 * 4 * 27


SCORES = "t = Transpose<perm=[0,1,3,2]>(k)  s = MatMul(q, t)"
ATTENTIONS = {
    "fused": ("y = Attention(q, k, v)", 0),
    "fused and causal": ("y = Attention<is_causal=1>(q, k, v)", 0),
    "fused with a mask": ("y = Attention(q, k, v, bias)", 1),
    "scaled scores": (f"{SCORES}  d = Div(s, two)  p = Softmax(d)  y = MatMul(p, v)", 0),
    "scaled operands and a guard": (
        """a = Mul(q, half)  t = Transpose<perm=[0,1,3,2]>(k)  b = Mul(t, half)  s = MatMul(a, b)  m = Add(s, causal)
        p = Softmax(m)  nan = IsNaN(p)  g = Where(nan, zero, p)  y = MatMul(g, v)""",
        0,
    ),
    "an added mask": (f"{SCORES}  m = Add(bias, s)  d = Mul(m, half)  p = Softmax(d)  y = MatMul(p, v)", 1),
    "a selected mask": (
        f"{SCORES}  m = Where(keep, s, zero)  p = Softmax(m)  f = Cast<to=1>(keep)  g = Mul(p, f)  y = MatMul(g, v)",
        1,
    ),
}


@pytest.mark.parametrize("name", ATTENTIONS)
def test_attention_costs_the_same_in_every_spelling(name):
    nodes, masks = ATTENTIONS[name]
    inputs = "float[1,2,6,4] q, float[1,2,6,4] k, float[1,2,6,4] v, float[6,6] bias, bool[6,6] keep"
    causal = np.triu(np.full((6, 6), -1e9, np.float32), 1)
    report = onnxflops.count(model(f"({inputs}) => (float[] y) {{ {nodes} }}", opset=23, causal=causal, **CONSTANTS))
    scores = 2 * 6 * 6
    assert (report.totals.macs, report.totals.flops) == (2 * scores * 4, (2 * 2 * 4 + 5 + masks) * scores)
    assert {node.family for node in report.nodes if node.flops} == {"attention"}
