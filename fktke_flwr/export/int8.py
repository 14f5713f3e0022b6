"""Quantise a graph's transformer, so that no text's answer depends on the others in its batch.

ONNX Runtime's own dynamic quantiser finds one scale for a whole batch. Here each token has its own.
"""

from itertools import count
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import helper, numpy_helper

_RUNTIME = "com.microsoft"
_ACTIVATION_LEVELS = 127
_WEIGHT_LEVELS = 63  # Without VNNI, a processor's sums of two products would overflow at 127.
_ZERO_POINT = np.uint8(128)
_LEAST_SCALE = np.float32(1e-12)
_FEWEST_ROWS_OF_A_VOCABULARY = 2000


def quantise(model: onnx.ModelProto) -> None:
    """Turn a graph's linear layers and vocabularies into int8."""
    graph, rewriter = model.graph, _Rewriter(model.graph)
    for node in graph.node:
        if not rewriter.replaces(node):
            rewriter.nodes.append(onnx.NodeProto.FromString(node.SerializeToString()))
    del graph.node[:]
    graph.node.extend(rewriter.nodes)
    used = {name for node in graph.node for name in node.input}
    for at, stored in reversed(list(enumerate(graph.initializer))):
        if stored.name not in used:
            del graph.initializer[at]
    model.opset_import.append(helper.make_opsetid(_RUNTIME, 1))


class _Rewriter:
    def __init__(self, graph: onnx.GraphProto):
        self.nodes: list[onnx.NodeProto] = []
        self._graph, self._names = graph, (f"int8_{number}" for number in count())
        self._matrices = {
            one.name: one
            for one in graph.initializer
            if len(one.dims) == 2 and one.data_type == onnx.TensorProto.FLOAT
        }
        self._quantised: dict[str, tuple[str, str]] = {}

    def replaces(self, node: onnx.NodeProto) -> bool:
        """Add the node's int8 form, if it has one."""
        how = {one.name: helper.get_attribute_value(one) for one in node.attribute}
        is_plain = how.get("alpha", 1) == how.get("beta", 1) == 1 and not how.get("transA")
        if node.op_type in ("MatMul", "Gemm") and is_plain and node.input[1] in self._matrices:
            weight = numpy_helper.to_array(self._matrices[node.input[1]])
            result = self._product(node.input[0], weight.T if how.get("transB") else weight)
            result = self._add("Add", result, node.input[2]) if node.input[2:] else result
        elif (
            node.op_type == "Gather" and not how.get("axis") and self._is_vocabulary(node.input[0])
        ):
            result = self._lookup(
                numpy_helper.to_array(self._matrices[node.input[0]]), node.input[1]
            )
        else:
            return False
        self.nodes.append(helper.make_node("Identity", [result], node.output))
        return True

    def _is_vocabulary(self, name: str) -> bool:
        return (
            name in self._matrices and self._matrices[name].dims[0] >= _FEWEST_ROWS_OF_A_VOCABULARY
        )

    def _product(self, rows: str, weight: NDArray[np.float32]) -> str:
        step = np.float32(1 / _ACTIVATION_LEVELS)
        if rows not in self._quantised:  # Queries, keys and values share their input.
            largest = self._add("ReduceMax", self._add("Abs", rows), np.array([-1]))
            largest = self._add("Max", largest, _LEAST_SCALE)
            levels = self._add("QuantizeLinear", self._add("Div", rows, largest), step, _ZERO_POINT)
            self._quantised[rows] = levels, largest
        levels, largest = self._quantised[rows]
        integers, scales = _rounded(weight, _WEIGHT_LEVELS, axis=0)
        inputs = levels, integers, step, scales[0], _ZERO_POINT
        return self._add(
            "Mul", self._add("MatMulIntegerToFloat", *inputs, domain=_RUNTIME), largest
        )

    def _lookup(self, table: NDArray[np.float32], ids: str) -> str:
        integers, scales = _rounded(table, _ACTIVATION_LEVELS, axis=1)
        words = self._add("Cast", self._add("Gather", integers, ids), to=onnx.TensorProto.FLOAT)
        return self._add("Mul", words, self._add("Gather", scales, ids))

    def _add(self, kind: str, *inputs: str | NDArray[Any] | np.generic, **attributes: Any) -> str:
        names = [one if isinstance(one, str) else self._constant(one) for one in inputs]
        self.nodes.append(helper.make_node(kind, names, [name := next(self._names)], **attributes))
        return name

    def _constant(self, value: NDArray[Any] | np.generic) -> str:
        self._graph.initializer.append(
            numpy_helper.from_array(np.asarray(value), name := next(self._names))
        )
        return name


def _rounded(
    matrix: NDArray[np.float32], levels: int, axis: int
) -> tuple[NDArray[np.int8], NDArray[np.float32]]:
    scales = np.maximum(np.abs(matrix).max(axis, keepdims=True) / np.float32(levels), _LEAST_SCALE)
    return np.rint(matrix / scales).astype(np.int8), scales
