"""The backend's speed in a figure that does not depend on the machine."""

import cProfile
import pstats

import onnx

import onnxflops
from models import mixed


def test_a_node_takes_under_200_python_calls(tmp_path):
    mixed(tmp_path, size=2000)
    nodes = len(onnx.load(path := tmp_path / "mixed.onnx").graph.node)
    onnxflops.count(path)  # for the imports
    with cProfile.Profile() as profile:
        onnxflops.count(path)
    assert pstats.Stats(profile).total_calls / nodes < 200
