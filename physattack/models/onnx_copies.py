"""ONNX graphs as PyTorch modules, for gradients. The caller checks each against the original."""

import copy
import tempfile
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from torch import nn

from physattack.models.networks import private_copy

_Constants = dict[str, NDArray[Any]]


def _constants(graph: onnx.GraphProto) -> _Constants:
    found = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    for node in graph.node:
        if node.op_type == "Constant" and node.attribute[0].name == "value":
            found[node.output[0]] = numpy_helper.to_array(node.attribute[0].t)
    return found


def with_any_batch(model: onnx.ModelProto, batch: int) -> onnx.ModelProto:
    """Free a batch size that was fixed at export, so that gradients need no loop over images."""
    model = copy.deepcopy(model)
    graph, constants = model.graph, _constants(model.graph)
    for node in graph.node:
        if node.op_type == "Reshape" and node.input[0] not in constants:
            shape = constants.get(node.input[1])
            if shape is not None and len(shape) and shape[0] == batch:
                node.input[1] = f"{node.output[0]}_any_batch"
                free = np.array([0, *shape[1:]], dtype=np.int64)  # 0 copies the input's
                graph.initializer.append(numpy_helper.from_array(free, node.input[1]))
                del node.attribute[:]
    del graph.value_info[:]
    for value in (*graph.input, *graph.output):
        if value.name not in constants and value.type.tensor_type.shape.dim:
            value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return model


def _in_floats(node: onnx.NodeProto, constants: _Constants) -> tuple[list[Any], _Constants]:
    """A quantise or dequantise node as float arithmetic: a cast to integers would cut gradients."""
    source, result, scale = node.input[0], node.output[0], constants[node.input[1]]
    zero = constants[node.input[2]] if len(node.input) > 2 else np.zeros_like(scale, np.uint8)
    if source in constants and node.op_type == "DequantizeLinear":
        shape = [1] * constants[source].ndim
        if scale.size > 1:
            shape[next((a.i for a in node.attribute if a.name == "axis"), 1)] = -1
        weights = (constants[source] - zero.reshape(shape).astype(float)) * scale.reshape(shape)
        return [], {result: weights.astype(np.float32)}
    limits = np.iinfo(zero.dtype)
    steps: list[tuple[str, list[Any]]] = [("Sub", [zero]), ("Mul", [scale])]
    if node.op_type == "QuantizeLinear":
        steps = [("Div", [scale]), ("Round", []), ("Add", [zero])]
        steps.append(("Clip", [limits.min, limits.max]))
    nodes = []
    added: _Constants = {}
    for number, (operator, values) in enumerate(steps, 1):
        names = [f"{result}_{operator}_{i}" for i in range(len(values))]
        added |= {name: np.array(v, np.float32) for name, v in zip(names, values, strict=True)}
        target = result if number == len(steps) else f"{result}_{operator}"
        nodes.append(helper.make_node(operator, [source, *names], [target]))
        source = target
    return nodes, added


_FLOAT_FORMS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}


def _dequantised(node: onnx.NodeProto, constants: _Constants) -> tuple[list[Any], _Constants]:
    """Dynamic quantisation as floats: activations stay as they are, with a scale of 1."""
    if node.op_type == "DynamicQuantizeLinear":
        same = helper.make_node("Identity", node.input[:1], node.output[:1])
        return [same], {node.output[1]: np.array(1, np.float32)}
    weights = constants[node.input[1]].astype(np.float32)
    zero = constants[node.input[3]].astype(np.float32) if len(node.input) > 3 else np.zeros(1)
    if node.op_type == "ConvInteger":
        zero = zero.reshape(-1, *[1] * (weights.ndim - 1))
    name = f"{node.output[0]}_weights"
    replacement = helper.make_node(_FLOAT_FORMS[node.op_type], [node.input[0], name], node.output)
    replacement.attribute.extend(node.attribute)
    return [replacement], {name: (weights - zero).astype(np.float32)}


def _without_integers(model: onnx.ModelProto) -> onnx.ModelProto:
    model = copy.deepcopy(model)
    graph, constants, nodes = model.graph, _constants(model.graph), []
    for node in graph.node:
        if node.op_type in ("QuantizeLinear", "DequantizeLinear") and node.input[1] in constants:
            replacement, added = _in_floats(node, constants)
        elif node.op_type in ("DynamicQuantizeLinear", *_FLOAT_FORMS):
            replacement, added = _dequantised(node, constants)
        else:
            replacement, added = [copy.deepcopy(node)], {}
        nodes += replacement
        graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in added.items())
    del graph.node[:], graph.value_info[:]
    graph.node.extend(nodes)
    for value in graph.input:
        value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
    return model


def _folded(model: onnx.ModelProto) -> onnx.ModelProto:
    """Constants, BatchNorm and paired transposes folded away, in standard operators only."""
    with tempfile.TemporaryDirectory() as folder:
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 4
        options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_BASIC
        options.optimized_model_filepath = str(Path(folder) / "folded.onnx")
        onnxruntime.InferenceSession(model.SerializeToString(), options, ["CPUExecutionProvider"])
        return onnx.load(options.optimized_model_filepath)


def converted(model: onnx.ModelProto, fold: bool) -> nn.Module:
    from onnx2pytorch import ConvertModel

    warnings.filterwarnings("ignore", "Using a non-tuple sequence")  # on every pass, from its Slice
    model = _without_integers(model)
    with warnings.catch_warnings(action="ignore"):
        return private_copy(ConvertModel(_folded(model) if fold else model))
