format_version: 1
file: ../../../physattack/shipped/reference.safetensors
factory: physattack.models.reference:network
size: 32
mean: 0.35
std: 0.27
classes: gtsrb
