import shutil

import keras
import pytest
import tensorflow as tf
import tf_keras

from converters.tensorflow.counting import count, count_validated, layer_macs, numbers, placeholder
from onnxflops import ModelError

v1 = tf.compat.v1


class Counter(tf.Module):
    def __init__(self):
        self.kernel = tf.Variable(numbers(3, 3))
        self.state = tf.Variable(numbers(1, 3), trainable=False)

    @tf.function(input_signature=[tf.TensorSpec([1, 3])])
    def step(self, x):
        previous = self.state.read_value()
        self.state.assign(x @ self.kernel)
        return {"y": previous @ self.kernel + x}

    @tf.function(input_signature=[tf.TensorSpec([None, 3])])
    def project(self, x):
        return {"y": x @ self.kernel}


@pytest.fixture(scope="module")
def counter(tmp_path_factory):
    folder, module = tmp_path_factory.mktemp("counter"), Counter()
    tf.saved_model.save(module, str(folder), signatures={"step": module.step, "project": module.project})
    return folder


@pytest.mark.parametrize("k", [keras, tf_keras], ids=["keras3", "keras2"])
def test_an_exported_keras_model(k, tmp_path):
    keras.utils.set_random_seed(0)
    layers = k.layers
    middle = [layers.Normalization(), layers.Dense(4, name="dense_1"), layers.BatchNormalization(), layers.Dropout(0.5)]
    model = k.Sequential([k.Input((5, 3)), *middle, layers.SimpleRNN(2, name="memory")])
    model.export(str(tmp_path))
    report = count_validated(tmp_path)
    assert report.totals.macs == 5 * 12 + 5 * 2 * 6
    assert {name.partition("/")[0] for name in layer_macs(report)} == {"dense_1", "memory"}
    assert (report.totals.params, report.totals.trainable_params) == (7 + 16 + 16 + 14, 16 + 8 + 14)


def test_signatures(counter):
    assert count_validated(counter, signature="project", input_shapes=(7, 3)).totals.macs == 7 * 9
    with pytest.raises(ModelError, match="--signature: project, step"):
        count(counter)
    with pytest.raises(ModelError, match="fixed to 1,3 in the signature 'step'"):
        count(counter, signature="step", input_shapes=(7, 3))


def test_work_on_state_and_for_it_counts(counter):
    report = count_validated(counter, signature="step")
    assert (report.totals.macs, report.totals.params) == (2 * 9, 9)


def test_missing_and_truncated_variables(counter, tmp_path):
    folder = shutil.copytree(counter, tmp_path / "copy")
    next((folder / "variables").glob("*.data-*")).write_bytes(b"short")
    with pytest.raises(ModelError, match=r"variables.*cannot be read"):
        count(folder, signature="step")
    shutil.rmtree(folder / "variables")
    with pytest.raises(ModelError, match="lacks its variables"):
        count(folder, signature="step")


@pytest.fixture(params=[False, True], ids=["reference", "resource"])
def training_session(request):
    with tf.Graph().as_default(), v1.Session() as session:
        kernel = v1.get_variable("fc/kernel", initializer=numbers(6, 4), use_resource=request.param)
        logits = tf.matmul(placeholder(None, 6), kernel, name="logits")
        v1.train.AdamOptimizer().minimize(tf.nn.l2_loss(logits - placeholder(None, 4, name="labels")))
        session.run(v1.global_variables_initializer())
        yield session


def test_a_tf1_saved_model(training_session, tmp_path):
    x, y = map(training_session.graph.get_tensor_by_name, ["x:0", "logits:0"])
    v1.saved_model.simple_save(training_session, str(tmp_path / "m"), {"features": x}, {"scores": y})
    report = count_validated(tmp_path / "m", input_shapes={"features": (2, 6)})
    assert (report.totals.macs, report.totals.params, report.outputs[0].name) == (2 * 24, 24, "scores")


def test_a_tf1_checkpoint(training_session, tmp_path):
    prefix = v1.train.Saver().save(training_session, str(tmp_path / "model.ckpt"), global_step=7)
    for path in (tmp_path, prefix, f"{prefix}.meta", f"{prefix}.index"):
        report = count_validated(path, output_nodes=["logits"])
        assert (report.totals.macs, report.totals.params) == (24, 24)
    with pytest.raises(ModelError, match=r"--output-node\. Candidates: logits"):
        count(tmp_path)
    next(tmp_path.glob("*.data-*")).unlink()
    assert "random" in count_validated(tmp_path, output_nodes=["logits"]).validation.detail


def test_a_tf2_checkpoint_has_only_weights(tmp_path):
    tf.train.Checkpoint(model=Counter()).save(str(tmp_path / "ckpt"))
    with pytest.raises(ModelError, match="only weights"):
        count(tmp_path)


def test_a_step_that_is_traced_only_for_its_shape_is_free(tmp_path):
    layers = tf_keras.layers
    model = tf_keras.Sequential([layers.Masking(input_shape=(None, 3)), layers.LSTM(4, return_sequences=True)])
    model.export(str(tmp_path))
    assert count_validated(tmp_path, input_shapes=(1, 7, 3)).totals.macs == 7 * 16 * (3 + 4)
