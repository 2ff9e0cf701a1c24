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


WRITES = {added: 1, scattered: 1, in_a_loop: 3, in_a_condition: 4, in_a_branch_of_a_loop: 3}


@pytest.mark.parametrize("is_returned", [False, True], ids=["stored", "returned"])
@pytest.mark.parametrize("write", WRITES, ids=lambda write: write.__name__)
def test_products_behind_a_write(write, is_returned):
    state = tf.Variable(numbers(2, 8), trainable=False)

    def function(x):
        write(state, x)
        return state + x if is_returned else -x

    totals = count_validated(tf.function(function), example_inputs=X).totals
    assert (totals.macs, totals.params) == (WRITES[write] * PRODUCT, 0)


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


def with_momentum(weight):
    velocity = tf.Variable(tf.zeros_like(weight))
    return lambda gradient: weight.assign(weight - velocity.assign(0.9 * velocity + gradient))


def with_decay(weight):
    (optimizer := keras.optimizers.AdamW()).build([weight])
    return lambda gradient: optimizer.apply_gradients([(gradient, weight)])


@pytest.mark.parametrize("optimizer", [with_momentum, with_decay])
def test_a_weight_that_a_training_step_overwrites_is_a_parameter_and_a_state_is_not(optimizer):
    weight, state = tf.Variable(KERNEL), tf.Variable(X)
    update = optimizer(weight)

    def step(x):
        with tf.GradientTape() as tape:
            loss = tf.reduce_sum(hidden := tf.tanh(x @ weight + state))
        state.assign(hidden)
        update(tape.gradient(loss, weight))
        return loss

    totals = count(tf.function(step), example_inputs=X).totals
    assert (totals.macs, totals.params) == (2 * PRODUCT, KERNEL.size)


def v1_alone(write):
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


def test_a_write_in_a_loop_of_which_only_another_result_is_returned():
    state = tf.Variable(numbers(2, 8), trainable=False)

    def function(x):
        for _ in tf.range(3):
            added(state, x)
            x = tf.tanh(x)
        return x

    report = count_validated(tf.function(function), example_inputs=X)
    assert (report.totals.macs, len(report.outputs)) == (3 * PRODUCT, 1)
