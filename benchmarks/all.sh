#!/usr/bin/env bash
# Every table of docs/benchmarks.md. It takes about six hours on two cores.
# Usage: benchmarks/all.sh DATA [WORK], where DATA is laid out as that page says.
set -euo pipefail
data=$(cd "$1" && pwd) work=${2:-runs/benchmarks} here=$(dirname "$0")
train=$data/gtsrb/train.zip test=$data/gtsrb/test.zip
bench() { echo "## $*"; python "$here/$1.py" "${@:2}"; }

for name in autoattack pgd minimal; do bench $name "$test"; done
bench scaling "$test" --images 400
bench realism "$train" "$test"
bench camera_speed "$train"
for name in keras-cnn binarised; do
  [ -e "$work/$name" ] || physattack init "$data/models/$name.onnx" "$test" --out "$work/$name"
done
for model in reference "$work/keras-cnn/model.yaml"; do
  bench stickers strength "$train" --model "$model"
  bench stickers art "$train" --model "$model"
done
bench stickers strength "$train" --model "$work/binarised/model.yaml" --first 1
bench locator "$data/scenes/gtsdb"
for name in intervals importing episodes; do bench $name; done
bench system_aware "$train"

physattack run "$here/../protocols/stop-sign.yaml" --out "$work/stop" \
  --set "data.tracks=$train" --set "data.test=$test"
bench overfitted_fix "$work/stop"
physattack harden reference "$train" --protect stop,speed_limit_30 --out "$work/sticker"
bench hardened "$train" "$test" "$work/sticker/control.yaml" reference-hardened
physattack harden reference "$train" --protect stop,speed_limit_30 --method pgd --epochs 2 \
  --out "$work/pgd"
bench pgd_training "$test" "$work/pgd"
