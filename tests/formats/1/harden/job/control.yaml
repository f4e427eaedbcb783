format_version: 1
size:
- 16
- 16
classes:
- stop
- yield
file: control.onnx
training:
  data: harden/small.yaml, fine-tuned on 8 images of data
  credit: null
  recipe:
    method: none
    strength: 0.0
    epochs: 60
    learning_rate: 0.01
    protect:
    - stop
    seed: 0
    favour: 0.0
    batch: 16
    shift: null
    steps: 47
    passes: 752
  drives: null
