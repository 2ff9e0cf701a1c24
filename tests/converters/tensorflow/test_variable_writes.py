"""Work counts if it ends in a variable, whether or not the function returns it."""

import keras
import pytest
import tensorflow as tf

from converters.tensorflow.counting import count, count_validated, numbers

v1 = tf.compat.v1
X, KERNEL = numbers(2, 8), numbers(8, 8)
PRODUCT = 2 * 8 * 8


def added(state, x):
    state.assign_add(x @ KERNEL)


def scattered(state, x):
    state.scatter_nd_update([[1], [0]], x @ KERNEL)


def in_a_loop(state, x):
    for _ in tf.range(3):
        state.assign(tf.tanh(state @ KERNEL + x))


def in_a_condition(state, x):
    def goes_on(trip):
        added(state, x)
        return trip < 3

    tf.while_loop(goes_on, lambda trip: [trip + 1], [0])


def in_a_branch_of_a_loop(state, x):
    for trip in tf.range(5):
        if trip % 2 == 0:
            added(state, x)


def overwritten(state, x):
    state.assign(x @ KERNEL)
    state.assign(x)


def added_and_overwritten(state, x):
    added(state, x)
    state.assign(x)


def overwritten_in_each_trip(state, x):
    for _ in tf.range(3):
        overwritten(state, x)


def overwritten_by_the_next_trip(state, x):
    for trip in tf.range(3):
        state.assign((x + tf.cast(trip, tf.float32)) @ KERNEL)


def overwritten_after_a_loop(state, x):
    in_a_loop(state, x)
    state.assign(x)


def overwritten_in_a_branch(state, x):
    for trip in tf.range(5):
        added(state, x)
        if trip % 2 == 0:
            overwritten(state, x)


WRITES = {added: 1, scattered: 1, in_a_loop: 3, in_a_condition: 4, in_a_branch_of_a_loop: 3}
WRITES |= {overwritten: 1, added_and_overwritten: 1, overwritten_in_each_trip: 3, overwritten_by_the_next_trip: 3}
WRITES |= {overwritten_after_a_loop: 3, overwritten_in_a_branch: 5 + 3}


@pytest.mark.parametrize("is_returned", [False, True], ids=["stored", "returned"])
@pytest.mark.parametrize("write", WRITES, ids=lambda write: write.__name__)
def test_products_behind_a_write(write, is_returned):
    state = tf.Variable(numbers(2, 8), trainable=False)

    def function(x):
        write(state, x)
        return state + x if is_returned else -x

    totals = count_validated(tf.function(function), example_inputs=X).totals
    assert (totals.macs, totals.params) == (WRITES[write] * PRODUCT, 0)


def test_a_write_in_a_loop_of_which_only_another_result_is_returned():
    state = tf.Variable(numbers(2, 8), trainable=False)

    def function(x):
        for _ in tf.range(3):
            added(state, x)
            x = tf.tanh(x)
        return x

    report = count_validated(tf.function(function), example_inputs=X)
    assert (report.totals.macs, len(report.outputs)) == (3 * PRODUCT, 1)


@pytest.mark.parametrize("is_compiled", [False, True], ids=["executor", "XLA"])
def test_only_xla_drops_a_write_that_is_overwritten(is_compiled):
    state = tf.Variable(numbers(2, 8), trainable=False)

    @tf.function(jit_compile=is_compiled)
    def function(x):
        overwritten(state, x)
        return -x

    if is_compiled:
        assert " dot(" not in function.experimental_get_compiler_ir(X)(stage="optimized_hlo")
    assert count_validated(function, example_inputs=X).totals.macs == (0 if is_compiled else PRODUCT)


@pytest.mark.parametrize("is_fused", [False, True], ids=["keras", "fused"])
def test_a_training_step_includes_its_backward_pass(is_fused):
    weight, optimizer = tf.Variable(KERNEL), keras.optimizers.SGD()
    optimizer.build([weight])

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(tf.tanh(x @ weight))
        gradient = tape.gradient(loss, weight)
        if is_fused:
            tf.raw_ops.ResourceApplyGradientDescent(var=weight.handle, alpha=0.1, delta=gradient)
        else:
            optimizer.apply_gradients([(gradient, weight)])
        return loss

    report = count(tf.function(step), example_inputs=X)
    assert (report.totals.macs, report.totals.trainable_params) == (2 * PRODUCT, KERNEL.size)
    assert [item.op for item in report.uncounted] == (["ResourceApplyGradientDescent"] if is_fused else [])


def v1_alone(write):
    return write()


def v1_twice(write):
    with tf.control_dependencies([write()]):
        return write()


def v1_loop(write):
    def body(trip):
        with tf.control_dependencies([write()]):
            return trip + 1

    return v1.while_loop(lambda trip: trip < 3, body, [0])


def v1_branch_of_a_loop(write):
    def written():
        with tf.control_dependencies([write()]):
            return tf.constant(1)

    return v1.while_loop(lambda trip: trip < 5, lambda n: n + v1.cond(n % 2 < 1, written, lambda: tf.constant(1)), [0])


@pytest.mark.parametrize("is_resource", [False, True], ids=["reference", "resource"])
@pytest.mark.parametrize(
    ("around", "assign", "times"),
    [
        (v1_alone, v1.assign, 1),
        (v1_alone, v1.assign_add, 1),
        (v1_twice, v1.assign, 2),
        (v1_loop, v1.assign, 3),
        (v1_branch_of_a_loop, v1.assign_add, 3),
    ],
)
def test_a_write_that_a_tf1_graph_only_waits_for(around, times, assign, is_resource, tmp_path):
    v1.disable_control_flow_v2()
    try:
        with tf.Graph().as_default(), v1.Session() as session:
            x = v1.placeholder(tf.float32, X.shape)
            state = v1.Variable(numbers(2, 8), use_resource=is_resource, trainable=False)
            with tf.control_dependencies([around(lambda: assign(state, x @ KERNEL))]):
                tf.negative(x, name="y")
            session.run(state.initializer)
            prefix = v1.train.Saver().save(session, str(tmp_path / "model"))
    finally:
        v1.enable_control_flow_v2()
    report = count(f"{prefix}.meta", output_nodes=["y"])
    assert (report.totals.macs, report.certainty) == (times * PRODUCT, "exact")
    assert report.validation.status == "passed", report.validation.detail
