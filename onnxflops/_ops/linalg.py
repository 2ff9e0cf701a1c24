"""Solvers and factorizations, at the textbook counts of Golub and Van Loan's Matrix Computations."""

from __future__ import annotations

from collections.abc import Callable, Set
from math import prod

from onnxflops._ops.declarations import declare_free
from onnxflops._ops.gradients import contraction, products
from onnxflops._ops.shapes import like_input
from onnxflops._ops.unit_cost import ARITHMETIC, TRANSCENDENTAL
from onnxflops_ir.cost import FREE, Cost, macs, repeated
from onnxflops_ir.graph import INTERNAL, JAX, PYTORCH, TENSORFLOW, Node, Shape, Tensor
from onnxflops_ir.record import SEVERAL_PRODUCTS, Facts, Price, gradient, op

_SOLVER: Facts = {"family": "matmul", "traits": SEVERAL_PRODUCTS, "weights": ()}


def _source_op(*, aten: str = "", jax: str = "", tensorflow: str = "") -> Callable[[Price], Price]:
    """Declare each framework's ops of these names, which have no ONNX form."""

    def register(price: Price) -> Price:
        op(*(f"aten.{name}.default" for name in aten.split()), like=_SOLVER, domain=PYTORCH)(price)
        op(*jax.split(), like=_SOLVER, domain=JAX)(price)
        return op(*tensorflow.split(), like=_SOLVER, domain=TENSORFLOW)(price)

    return register


def _shape(node: Node, tensor: Tensor) -> Shape:
    """A converter holds a complex tensor with a last axis for its two parts."""
    return tensor.shape[:-1] if node.attribute("is_complex") else tensor.shape


def _each_matrix(node: Node, cost: Callable[[int, int], Cost], tensor: Tensor | None = None) -> Cost:
    *batch, rows, columns = _shape(node, tensor or node.inputs[0])
    is_complex = node.attribute("is_complex") or "complex" in node.inputs[0].dtype
    return repeated(repeated(cost(rows, columns), matrices=prod(batch)), real_products=4 if is_complex else 1)


def _flag(node: Node, *names: str, default: bool) -> bool:
    """The frameworks have different names for one option."""
    return bool(next((value for name in names if (value := node.attribute(name)) is not None), default))


def _elimination(rows: int, columns: int) -> Cost:
    steps = range(1, min(rows, columns) + 1)
    updates = sum((rows - step) * (columns - step) for step in steps)
    return macs(updates=updates) + ARITHMETIC.on(multipliers=sum(rows - step for step in steps))


def _substitution(order: int, sides: int, triangles: int) -> Cost:
    products = macs(sides=sides, triangles=triangles, off_diagonal=order * (order - 1) // 2)
    return products + ARITHMETIC.on(sides=sides, divisions=order)


@op("Det", like=_SOLVER)
def determinant(node: Node) -> Cost:
    """An LU factorization, and the product of its n pivots."""
    return _each_matrix(node, lambda order, _: _elimination(order, order) + ARITHMETIC.on(pivots=max(order - 1, 0)))


# Each trip settles one more row.
_TRIANGULAR = """(off_diagonal, right) => (result) {
    width = Shape<start = -1>(off_diagonal)
    trips = Squeeze(width)
    result = Loop(trips, "", right) <body = trip (int64 i, bool go, before) => (more, after) {
        more = Identity(go)
        known = MatMul(off_diagonal, before)
        after = Sub(right, known)
    }>
}"""


@op(
    "UnitTriangularSolve",
    expansion=_TRIANGULAR,
    family="matmul",
    domain=INTERNAL,
    operands=(0, 1),
    shape=lambda node: [(node.inputs[1].shape, node.inputs[1].dtype)],
    traits=SEVERAL_PRODUCTS,
    gradient=contraction,
)
def unit_triangular_solve(node: Node) -> Cost:
    """For each right-hand side, n (n − 1) / 2 MACs: one for each element on one side of the diagonal."""
    size = node.inputs[0].shape[-1]
    return macs(sides=node.outputs[0].size // max(size, 1), off_diagonal=size * (size - 1) // 2)


@gradient
def _inverse_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """Two products of n³ MACs."""
    return products(forward.macs, 2)


@op(
    "Inverse",
    like=_SOLVER,
    domain=INTERNAL,
    shape=like_input,
    gradient=_inverse_gradient,
    expansion="(x) => (y) { y = com.microsoft.Inverse(x) }",
)
@_source_op(aten="linalg_inv_ex", tensorflow="MatrixInverse")
def inverse(node: Node) -> Cost:
    """n³ MACs per matrix."""
    return _each_matrix(node, lambda order, _: macs(elements=order * order, depth=order))


@gradient
def _solve_gradient(node: Node, forward: Cost, wanted: Set[int]) -> Cost:
    """The two substitutions again, and n² MACs for each right-hand side if the matrix needs a gradient."""
    order, sides = node.inputs[0].shape[-1], node.outputs[0].size // max(node.inputs[0].shape[-1], 1)
    return _substitution(order, sides, 2) + (macs(sides=sides, elements=order * order) if 0 in wanted else FREE)


def _sides(node: Node, order: int) -> int:
    """A complex product is 4 real ones, and a complex result has twice the elements where its parts are an axis."""
    factor = 2 if node.attribute("is_complex") else 4 if "complex" in node.outputs[0].dtype else 1
    return factor * node.outputs[0].size // max(order, 1)


_SOLVE = """(matrix, right) => (result) {
    wide_matrix = Cast<to = 11>(matrix)
    wide_right = Cast<to = 11>(right)
    inverse = com.microsoft.Inverse(wide_matrix)
    product = MatMul(inverse, wide_right)
    result = CastLike(product, right)
}"""


@op(
    "Solve",
    expansion=_SOLVE,
    like=_SOLVER,
    domain=INTERNAL,
    shape=lambda node: [(node.inputs[1].shape, node.inputs[1].dtype)],
    gradient=_solve_gradient,
)
@_source_op(aten="_linalg_solve_ex", tensorflow="MatrixSolve")
def solve(node: Node) -> Cost:
    """An LU factorization, and n (n − 1) MACs and n divisions for each right-hand side."""
    order = _shape(node, node.inputs[0])[-1]
    return _each_matrix(node, _elimination) + _substitution(order, _sides(node, order), 2)


@_source_op(aten="linalg_lu_factor_ex linalg_lu _linalg_slogdet", jax="lu", tensorflow="Lu LogMatrixDeterminant")
def lu(node: Node) -> Cost:
    """Gaussian elimination: about n³ / 3 MACs and n² / 2 divisions per matrix."""
    return _each_matrix(node, _elimination)


@_source_op(aten="linalg_lu_solve cholesky_solve")
def solve_with_factors(node: Node) -> Cost:
    """n (n − 1) MACs and n divisions for each right-hand side."""
    order = _shape(node, node.outputs[0])[-2 if _flag(node, "left", default=True) else -1]
    return _substitution(order, _sides(node, order), 2)


@_source_op(aten="triangular_solve", jax="triangular_solve", tensorflow="MatrixTriangularSolve")
def triangular_solve(node: Node) -> Cost:
    """n (n − 1) / 2 MACs and n divisions for each right-hand side."""
    order = _shape(node, node.outputs[0])[-2 if _flag(node, "left_side", default=True) else -1]
    return _substitution(order, _sides(node, order), 1)


@_source_op(aten="linalg_cholesky_ex cholesky", jax="cholesky", tensorflow="Cholesky")
def cholesky(node: Node) -> Cost:
    """(n³ − n) / 6 MACs, n (n − 1) / 2 divisions and n roots per matrix."""

    def cost(order: int, _: int) -> Cost:
        rest = ARITHMETIC.on(divisions=order * (order - 1) // 2) + TRANSCENDENTAL.on(roots=order)
        return macs(updates=(order**3 - order) // 6) + rest

    return _each_matrix(node, cost)


@_source_op(aten="cholesky_inverse")
def inverse_from_factor(node: Node) -> Cost:
    """n³ / 3 MACs per matrix."""
    return _each_matrix(node, lambda order, _: macs(updates=order**3 // 3))


def _reflections(rows: int, columns: int) -> int:
    short, long = sorted((rows, columns))
    return short * short * (3 * long - short) // 3


@_source_op(aten="geqrf linalg_householder_product", jax="geqrf householder_product")
def householder(node: Node) -> Cost:
    """n² (m − n / 3) MACs per matrix, where n is the shorter side."""
    return _each_matrix(node, lambda rows, columns: macs(updates=_reflections(rows, columns)))


@_source_op(aten="linalg_qr", jax="qr", tensorflow="Qr")
def qr(node: Node) -> Cost:
    """n² (m − n / 3) MACs for R, as many again for a reduced Q, and 2 (m² n − m n² + n³ / 3) for a complete one."""
    mode = node.attribute("mode", "complete" if node.attribute("full_matrices") else "reduced")

    def cost(rows: int, columns: int) -> Cost:
        short = min(rows, columns)
        complete = 2 * (3 * rows * short * (rows - short) + short**3) // 3
        of_q = {"r": 0, "complete": complete}.get(mode, _reflections(rows, short))
        return macs(updates=_reflections(rows, columns) + of_q)

    return _each_matrix(node, cost)


@_source_op(aten="_linalg_eigh", jax="eigh", tensorflow="SelfAdjointEigV2")
def symmetric_eigenvalues(node: Node) -> Cost:
    """The QR algorithm's 2/3 n³ MACs per matrix, or 4.5 n³ with the vectors."""
    sixths = 27 if _flag(node, "compute_v", default=True) else 4
    return _each_matrix(node, lambda order, _: macs(updates=sixths * order**3 // 6))


@_source_op(aten="linalg_eig _linalg_eigvals", jax="eig", tensorflow="Eig")
def eigenvalues(node: Node) -> Cost:
    """The QR algorithm's 5 n³ MACs per matrix, or 12.5 n³ with the vectors."""
    has_vectors = _flag(node, "compute_v", default=len(node.outputs) > 1)
    return _each_matrix(node, lambda order, _: macs(updates=(25 if has_vectors else 10) * order**3 // 2))


@_source_op(aten="_linalg_svd", jax="svd", tensorflow="Svd")
def singular_values(node: Node) -> Cost:
    """Golub and Reinsch's 2 m n² − 2/3 n³ MACs per matrix; 7 m n² + 4 n³ with the vectors; 2 m² n + 4 m n² + 4.5 n³
    with all of them. n is the shorter side.
    """

    def cost(rows: int, columns: int) -> Cost:
        n, m = sorted((rows, columns))
        if not _flag(node, "compute_uv", default=True):
            return macs(updates=2 * n * n * (3 * m - n) // 3)
        is_full = _flag(node, "full_matrices", default=False)
        return macs(updates=n * (4 * m * m + 8 * m * n + 9 * n * n) // 2 if is_full else n * n * (7 * m + 4 * n))

    return _each_matrix(node, cost)


declare_free("aten.lu_unpack.default", domain=PYTORCH)
declare_free("lu_pivots_to_permutation", domain=JAX)
