#!/usr/bin/env bash
# Every table of docs/benchmarks.md, into WORK/NAME.md. It takes about seven hours, and resumes.
# Usage: benchmarks/all.sh [--quick] DATA [WORK], where DATA is laid out as that page says.
# --quick runs every script at a tiny size, to check the set-up. Its figures mean nothing.
set -euo pipefail
size=full
if [ "${1:-}" = --quick ]; then size=quick && shift; fi
data=$(cd "$1" && pwd) work=${2:-runs/benchmarks}/$size here=$(dirname "$0")
train=$data/gtsrb/train.zip test=$data/gtsrb/test.zip
mkdir -p "$work"

# step NAME "FLAGS IF QUICK" COMMAND...
step() {
  local table=$work/$1.md small=()
  if [ $size = quick ]; then read -ra small <<< "$2"; fi
  echo "## $1"
  if [ -e "$table" ]; then cat "$table" && return; fi
  "${@:3}" "${small[@]}" | tee "$table.partial"
  mv "$table.partial" "$table"
}
bench() { step "$1" "$2" python "$here/${1%%-*}.py" "${@:3}"; }

bench autoattack "--images 1" "$test"
bench pgd "--images 4" "$test"
bench minimal "--images 4" "$test"
bench scaling "--images 10" "$test" --images 400
bench realism "" "$train" "$test"
bench real_stickers "" "$train" "$data/artwork"
bench derived_faces "--effort none" "$train" "$data/artwork" "$work/derived"
bench camera_speed "" "$train"
bench hard_target "--seeds 1 --effort quick" "$data/models/hard-target.yaml" "$train" "$work/hard"
bench large_model-224 "--size 32" "$train" "$test" "$work/large-224"
bench large_model-512 "--size 32" "$train" "$test" "$work/large-512" --size 512

few="--seeds 1 --first 1 --steps 16 --passes 240"
step init-keras "" physattack init "$data/models/keras-cnn.onnx" "$test" --out "$work/keras-cnn"
keras=$work/keras-cnn/model.yaml
bench stickers-reference "$few" strength "$train" --seeds 1
bench stickers-keras "$few" strength "$train" --model "$keras" --seeds 1
bench stickers-art "$few" art "$train" --seeds 1

bench locator "" "$data/scenes/gtsdb"
bench importing "--photos 5"
bench intervals ""
bench class_gate "--trials 2"
bench episodes ""
bench planted_weaknesses "--case paper --known-only" "$work/planted"

few="--set digital.samples=4 --set transforms.steps=2 --set patch.steps=16 --set patch.restarts=1"
few+=" --set patch.curve= --set validation.simulated_drives=2 --set fusion.episodes=4"
data_set=(--set "data.tracks=$train" --set "data.test=$test")
step stop-sign "$few" physattack run "$here/../protocols/stop-sign.yaml" --out "$work/stop" "${data_set[@]}"
limit=(physattack run "$here/../protocols/speed-limit.yaml" "${data_set[@]}")
step speed-limit "$few" "${limit[@]}" --out "$work/limit"
step forgery "$few" "${limit[@]}" --out "$work/forgery" --stage fusion --set patch.keep_legend=false \
  --set threat.goal=targeted --set threat.target=speed_limit_80
step weakest "--dry-run" physattack sweep "$here/../protocols/stop-sign.yaml" --sign all --effort quick \
  --out "$work/weakest" "${data_set[@]}"
yolox=$work/yolox/model.yaml frames=$data/scenes/gtsdb
step init-yolox "" physattack init "$data/detectors/yolox-nano.onnx" "$frames" --out "$work/yolox"
step detector "--effort quick --set patch.steps=8" physattack run "$here/../protocols/stop-sign-detector.yaml" \
  --out "$work/detector" --set "model=$yolox" --set "data.frames=$frames" --set "data.tracks=$train"
bench detector_search "--steps 8" "$yolox" "$frames" "$train" --steps 150
bench box_aligned "" "$work/stop" "$test"
bench overfitted_fix "" "$work/stop"

harden=(physattack harden reference "$train" --protect "stop,speed_limit_30")
bench hardened "--steps 8" "$train" "$test" reference reference-hardened --out "$work/hardened"
step harden-pgd "--epochs 0.02" "${harden[@]}" --method pgd --epochs 2 --out "$work/pgd"
bench pgd_training "--images 1" "$test" "$work/pgd"
