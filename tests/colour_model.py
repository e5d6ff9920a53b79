"""An export of format version 2, written without PyTorch. Its three classes are an image's strongest channel."""

import json

import onnx

GRAPH = """
<ir_version: 8, opset_import: ["" : 17]>
colours (uint8[N, 8, 8, 3] images) => (float[N, 3] probabilities) <float scale = {0.02}> {
    values = Cast<to = 1>(images)
    means = ReduceMean<axes = [1, 2], keepdims = 0>(values)
    logits = Mul(means, scale)
    probabilities = Softmax(logits)
}
"""


def write_colour_model(path, classes):
    model = onnx.parser.parse_model(GRAPH)
    preprocessing = {'resize': 8, 'crop': 8, 'pixel_range': {}}
    described = {'classes': classes, 'preprocessing': preprocessing, 'weights': {}, 'list_order': False, 'version': 2}
    metadata = {key: json.dumps(value) for key, value in described.items()}
    onnx.helper.set_model_props(model, metadata | {'format': 'grada-mm/export'})
    onnx.save(model, path)
    return path
