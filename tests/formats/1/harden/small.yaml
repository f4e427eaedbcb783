file: small.onnx
size: 16
classes: [stop, yield]
