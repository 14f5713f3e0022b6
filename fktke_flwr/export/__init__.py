"""A client as one ONNX graph, in float32 or int8."""
