"""An ONNX model's 3×3 convolutions by Winograd's algorithm, which a CPU runs faster on batches.

Single images take two or three times as long, since there are more weights to read. So no file is written this way.
"""

from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from grada_mm.utils.winograd_tables import FOURS, TWOS, slid

_LEAST_CHANNELS, _LONGEST_SIDE = 128, 16  # else the transforms cost what the products save
_PLAIN = {'group': 1, 'dilations': [1, 1], 'pads': [1, 1, 1, 1], 'strides': [1, 1]}


def with_winograd(content: bytes) -> bytes | None:
    """A model with the same outputs, or None if no convolution gains."""
    model = onnx.shape_inference.infer_shapes(content)
    graph, nodes = model.graph, _Nodes()
    shapes = {
        value.name: [side.dim_value for side in value.type.tensor_type.shape.dim]
        for value in (*graph.input, *graph.value_info)
    }
    weights = {tensor.name: list(tensor.dims) for tensor in graph.initializer}
    for node in graph.node:
        if _gains(node, shapes, weights):
            _add_convolution(nodes, node, shapes[node.input[0]], filters=weights[node.input[1]][0])
        else:
            nodes.append(node)
    if len(nodes) == len(graph.node):
        return None
    del graph.node[:]
    graph.node.extend(nodes)
    return model.SerializeToString()


def _gains(node: onnx.NodeProto, shapes: dict[str, list[int]], weights: dict[str, list[int]]) -> bool:
    if node.op_type != 'Conv' or node.input[1] not in weights or node.input[0] not in shapes:
        return False
    attributes = {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}
    _, channels, *kernel = weights[node.input[1]]
    is_small = all(0 < side <= _LONGEST_SIDE for side in shapes[node.input[0]][2:])
    return _PLAIN.items() <= attributes.items() and kernel == [3, 3] and channels >= _LEAST_CHANNELS and is_small


class _Nodes(list[onnx.NodeProto]):
    """Each method adds nodes, and returns the name of their output."""

    def add(self, operator: str, *inputs: str, **attributes: Any) -> str:
        name = f'winograd.{len(self)}'
        self.append(helper.make_node(operator, inputs, [name], name, **attributes))
        return name

    def shaped(self, values: str, *shape: int) -> str:
        return self.add('Reshape', values, self.add('Constant', value_ints=shape))

    def mixed(self, matrix: np.ndarray, values: str, groups: int = 1) -> str:
        """The matrix times each of so many groups of rows, which are read from `values` in their order."""
        constant = self.add('Constant', value=numpy_helper.from_array(matrix.astype(np.float32)))
        return self.add('MatMul', constant, self.shaped(values, groups, matrix.shape[1], -1))


def _add_convolution(nodes: _Nodes, conv: onnx.NodeProto, shape: list[int], filters: int) -> None:
    """Rows and columns come first, so that each transform is one product. The weights' is done once, at loading."""
    (images, weight, *bias), (_, channels, height, width) = conv.input, shape
    scheme = FOURS if min(height, width) > 4 else TWOS
    size, products = len(scheme.outputs[0]), len(scheme.inputs)

    def along(side: int, table: Any, padding: int) -> np.ndarray:
        return slid(table, side, -(-side // size), size, padding).reshape(-1, side)

    taps = nodes.mixed(np.kron(scheme.weights, scheme.weights), nodes.add('Transpose', weight, perm=[2, 3, 1, 0]))
    taps = nodes.shaped(taps, products, 1, products, channels, filters)
    down = along(height, scheme.inputs, 1)
    tiles = nodes.mixed(down, nodes.add('Transpose', images, perm=[2, 3, 0, 1]))
    tiles = nodes.mixed(along(width, scheme.inputs, 1), tiles, groups=len(down))
    tiles = nodes.add('MatMul', nodes.shaped(tiles, products, len(down) // products, products, -1, channels), taps)
    outputs = nodes.mixed(along(width, scheme.outputs, 0).T, tiles, groups=len(down))
    outputs = nodes.mixed(along(height, scheme.outputs, 0).T, outputs)
    outputs = nodes.add('Sum', nodes.shaped(outputs, height, width, -1, filters), *bias)
    nodes.add('Transpose', outputs, perm=[2, 3, 0, 1])
    nodes[-1].output[0] = conv.output[0]
