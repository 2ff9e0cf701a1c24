"""Scenes for test_guest.py, each run in a fresh process: `python guest_scenes.py FRAMEWORK`. Only public calls."""

import gc
import logging
import random
import sys
import threading
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import onnxflops

FRAMEWORK = sys.argv[1]
DRAWS = [random.random, np.random.random]

if FRAMEWORK == "torch":
    import torch

    DRAWS.append(lambda: torch.rand(1).item())

    class Net(torch.nn.Module):
        def __init__(self, width, during_call):
            super().__init__()
            self.dense, self.during_call = torch.nn.Linear(4, width), during_call

        def forward(self, x):
            self.during_call()
            return self.dense(x)

    def framework_state():
        patched = torch.nn.Module.__call__, torch.nn.Module.__getattr__
        return patched, torch.get_rng_state().tolist(), torch.backends.mha.get_fastpath_enabled()
else:
    import keras
    import tensorflow as tf

    class Net(keras.Model):
        def __init__(self, width, during_call):
            super().__init__()
            self.dense, self.during_call = keras.layers.Dense(width), during_call

        def call(self, x):
            tf.autograph.experimental.do_not_convert(self.during_call)()
            return self.dense(x)

    def framework_state():
        return keras.layers.Layer.__call__, keras.Operation.__call__, tf.get_logger().level


def state():
    return {
        "logging": (logging.root.manager.disable, logging.root.level, [*logging.root.handlers]),
        "log filters": [[*handler.filters] for handler in (*logging.root.handlers, logging.lastResort)],
        "warnings": [*warnings.filters],
        "collector": gc.get_threshold(),
        "streams": (sys.stdout, sys.stderr),
        "random": (random.getstate(), repr(np.random.get_state()[1].tolist()), np.random.get_state()[2]),
        "framework": framework_state(),
    }


def assert_unchanged(before):
    after = state()
    changed = [key for key in before if before[key] != after[key]]
    assert not changed, changed


def check_count(net, width):
    report = onnxflops.count(net, input_shapes=(3, 4))
    assert (report.totals.macs, report.validation.status) == (3 * 4 * width, "passed")


def alone_even_a_noisy_model_leaves_no_trace():
    def noise():
        for draw in DRAWS:
            draw()
        warnings.warn("from the model", stacklevel=1)
        logging.getLogger("model").warning("from the model")

    net = Net(5, noise)
    before = state()
    check_count(net, 5)
    assert_unchanged(before)


def threads_count_their_own_models_and_a_shared_one():
    widths = [2, 3, 6, 6]
    nets = {width: Net(width, lambda: None) for width in widths}
    if FRAMEWORK == "keras":  # building draws seeds
        [net(np.zeros((3, 4), np.float32)) for net in nets.values()]
    before = state()
    with ThreadPoolExecutor(len(widths)) as threads:
        list(threads.map(lambda width: check_count(nets[width], width), widths))
    assert_unchanged(before)


def the_main_thread_goes_on_during_a_count():
    inside, go_on = threading.Event(), threading.Event()

    def pause():
        inside.set()
        go_on.wait()

    with ThreadPoolExecutor(1) as background:
        counting = background.submit(check_count, Net(7, pause), 7)
        counting.add_done_callback(lambda _: inside.set())
        inside.wait()
        try:
            print("printed")
            print("printed", file=sys.stderr)
            logging.getLogger("host").warning("logged")
            warnings.warn("warned", stacklevel=1)
            drawn = [draw() for draw in DRAWS]
        finally:
            go_on.set()
        counting.result()
    assert all(draw() != earlier for draw, earlier in zip(DRAWS, drawn, strict=True))


warnings.showwarning = lambda message, *_: print(message, file=sys.stderr)
alone_even_a_noisy_model_leaves_no_trace()
threads_count_their_own_models_and_a_shared_one()
the_main_thread_goes_on_during_a_count()
