format_version: 1
size:
- 16
- 16
classes:
- stop
- yield
file: model.onnx
training:
  data: harden/small.yaml, fine-tuned on 8 images of data
  credit: null
  recipe:
    method: sticker
    strength: 0.06
    epochs: 60
    learning_rate: 0.01
    protect:
    - stop
    seed: 0
    favour: 1.0
    batch: 16
    shift: null
    steps: 30
    passes: 750
  drives: null
