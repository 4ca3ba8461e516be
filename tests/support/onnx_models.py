"""Tiny ONNX networks whose outputs are known, and the model folders that hold them."""

import numpy as np
import pytest
import yaml

onnx = pytest.importorskip("onnx", reason="the train extra is not installed")


def _save(folder, card, nodes, weights, shape):
    def tensor(name, shape):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    initial = [onnx.numpy_helper.from_array(np.asarray(value, np.float32), name) for name, value in weights.items()]
    graph = onnx.helper.make_graph(nodes, "test", [tensor("x", shape)], [tensor("y", None)], initial)
    model = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)], ir_version=8)
    folder.mkdir(parents=True, exist_ok=True)
    onnx.save(model, folder / "network.onnx")
    (folder / "model.yaml").write_text(yaml.safe_dump({"file": "network.onnx", **card}))
    return folder


def constant_model(folder, card, scores, shape=(1, 3, "rows", "columns")):
    """It gives `scores`, with a batch axis in front, for any image."""
    nodes = [onnx.helper.make_node("Identity", ["scores"], ["y"])]
    return _save(folder, card, nodes, {"scores": np.asarray(scores)[None]}, shape)


def linear_model(folder, card, weights, biases, *, pooled=False, channels_last=False):
    """Each score is a weighted sum of one pixel's channels or, if `pooled`, of the whole input's means."""
    node, weights = onnx.helper.make_node, np.asarray(weights)
    nodes = [
        node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2] if channels_last else [0, 1, 2, 3]),
        node("Conv", ["planes", "weights", "biases"], ["scores"]),
        node("ReduceMean", ["scores"], ["y"], axes=[2, 3], keepdims=0)
        if pooled
        else node("Transpose", ["scores"], ["y"], perm=[0, 2, 3, 1] if channels_last else [0, 1, 2, 3]),
    ]
    shape = (1, "rows", "columns", weights.shape[1]) if channels_last else (1, weights.shape[1], "rows", "columns")
    return _save(folder, card, nodes, {"weights": weights[..., None, None], "biases": biases}, shape)


def nearest_colour(colours):
    """The weights and biases of a linear model that scores each pixel by its nearness to each uint8 colour."""
    centres = np.asarray(colours).reshape(len(colours), -1) / 255
    return 400 * centres, -200 * (centres**2).sum(axis=1)


def disc_scores(size, disc, cup):
    """(3, size, size) scores of two centred circles, whose diameters are shares of the side."""
    distance = 2 * np.hypot(*(np.indices((size, size)) - (size - 1) / 2))
    inside_disc, inside_cup = disc * size - distance, cup * size - distance
    return np.stack([0 * distance, inside_disc, inside_disc + inside_cup])
