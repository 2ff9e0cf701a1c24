"""Keras numbers the layers that have no name, such as an attention layer's softmax, through the whole process."""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import tensorflow as tf

from onnxflops_converters.tensorflow.keras import frameworks
from onnxflops_converters.tensorflow.keras.calls import replaced


@contextmanager
def numbered_afresh(keras: Any) -> Iterator[None]:
    """Name this thread's layers as a new process would, and leave the caller's counters as they are."""
    if frameworks.is_keras_3(keras):  # its counters belong to the thread
        state = frameworks.internal(keras, "backend.common.global_state")
        before = state.get_global_attribute("object_name_uids")
        state.set_global_attribute("object_name_uids", defaultdict(int))
        try:
            yield
        finally:
            state.set_global_attribute("object_name_uids", before)
        return
    backend, thread = frameworks.internal(keras, "backend"), threading.get_ident()
    counters: dict[Any, dict[Any, int]] = defaultdict(lambda: defaultdict(int))  # by graph, as Keras 2 has them
    observed: set[str] = set()
    unique_name = backend.unique_object_name

    def own_name(name: str, **options: Any) -> Any:
        own = {
            "name_uid_map": counters[tf.compat.v1.get_default_graph()],
            "avoid_names": observed if options.get("avoid_observed_names") else None,
        }
        return unique_name(name, **(own | options))

    def own_number(prefix: str = "") -> int:
        counters[backend.get_graph()][prefix] += 1
        return counters[backend.get_graph()][prefix]

    def for_this_thread(own: Callable[..., Any], shared: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *args, **kwargs: (own if threading.get_ident() == thread else shared)(*args, **kwargs)

    functions: dict[str, Callable[..., Any]] = {
        "unique_object_name": own_name,
        "get_uid": own_number,
        "observe_object_name": observed.add,
    }
    with ExitStack() as patches:
        for name, own in functions.items():
            patches.enter_context(replaced(backend, name, for_this_thread(own, getattr(backend, name))))
        yield
