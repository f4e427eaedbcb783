#!/usr/bin/env bash
# Every table of docs/benchmarks.md, into WORK/NAME.md. It takes several hours on one core, and resumes.
# Usage: benchmarks/all.sh [--quick] DATA [WORK], where DATA is laid out as that page says.
# --quick runs most scripts at a tiny size, to check the set-up. Its figures mean nothing.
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
guard() { physattack guard "$@" || [ $? = 1 ]; }  # a class that falls is a result too
bench() { step "$1" "$2" python "$here/${1%%-*}.py" "${@:3}"; }

bench autoattack "--images 1 --peer-images 1 --levels 32" "$test" --peer-images 16
bench realism "--photos 20" "$train" "$test"
onnx_card() { printf 'file: %s\nlayout: nhwc\nclasses: gtsrb\nsize: %s\nscale: %s\n' "$data/models/$1.onnx" "$2" "$3"; }
onnx_card keras-cnn 30 1 > "$work/keras-cnn.yaml" && onnx_card binarised 48 255 > "$work/binarised.yaml"
bench simulated_drives "--first 1 --steps 2 --photos 8 --drives 2 --frames 2 --cards" "$train" "$work/short-searches" \
  --cards "$data/models/hard-target.yaml" "$work/keras-cnn.yaml" "$work/binarised.yaml"
bench real_stickers "--drives 2" "$train" "$data/artwork"
bench real_prints "" "$data/photos/real-prints"
bench derived_faces "--classes 1" "$train" "$data/artwork" "$work/derived"
bench camera_speed "--steps 2" "$train"
bench gpu_calls "--steps 4" "$train"
bench large_input "--side 32"
bench stickers "--first 1 --passes 80" "$train" --seeds 1
bench time_to_sticker "--passes 80 --tuning-passes 80 --seeds 1" "$train"
if [ $size = full ]; then  # this one downloads its model
  bench time_to_sticker-resnet "" "$train" --model resnet18 --passes 80 320 1280 --tuning-passes 80 --seeds 1
fi
bench locator "--signs 2" "$data/scenes/gtsdb"
bench intervals "--trials 20"
bench class_gate "--trials 2"
bench episodes "--episodes 10"
bench planted_weaknesses "--case paper --known-only" "$work/planted"

few="--effort quick --set patch.steps=8 --set validation.simulated_drives=1 --set patch.curve="
protocols=$here/../protocols data_set=(--set "data.tracks=$train" --set "data.test=$test")
step stop-sign "$few --stage validate" physattack run "$protocols/stop-sign.yaml" --verbose \
  --out "$work/stop" "${data_set[@]}"
limit=(physattack run "$protocols/speed-limit.yaml" --verbose --stage fusion "${data_set[@]}")
step speed-limit "$few --dry-run" "${limit[@]}" --out "$work/limit"
step forgery "$few --dry-run" "${limit[@]}" --out "$work/forgery" --set patch.keep_legend=false \
  --set threat.goal=targeted --set threat.target=speed_limit_80
bench box_aligned "" "$work/stop" "$test"
if [ $size = full ]; then bench overfitted_fix "" "$work/stop"; fi
bench hardened "--first 0" "$train" "$test" reference reference-hardened --out "$work/hardened"

bench guards "--pictures 1" "$train" "$test" "$work/guards" --frames "$data/scenes/gtsdb"
if [ $size = full ]; then  # the same script again
  limits=(speed_limit_{30,50,80}) others=(speed_limit_{20,60,70,100,120} end_of_{speed_limit_80,all_limits})
  bench guards-main "" "$train" "$test" "$work/guards" --search stop:free "${limits[@]/%/:kept}" "${limits[@]/%/:stop}"
  bench guards-others "" "$train" "$test" "$work/guards" --seeds 0 \
    --search {yield,no_entry,no_vehicles}:free "${others[@]/%/:kept}"
  belgium=$data/belgium
  step train-belgium "" physattack train "$belgium/train.zip" --classes "$belgium/classes.txt" --out "$work/belgium"
  step guard-belgium "" guard "$work/belgium/model.yaml" "$belgium/train.zip" --test "$belgium/test.zip" \
    --no-opposite --out "$work/belgium-guarded"
  bench fix-reference "" "$train" "$test" "$work/fix-reference"
  bench fix-keras "" "$train" "$test" "$work/fix-keras" --model "$work/keras-cnn.yaml"
fi

yolox=$work/yolox/model.yaml frames=$data/scenes/gtsdb
step init-yolox "" physattack init "$data/detectors/yolox-nano.onnx" "$frames" --out "$work/yolox"
step detector "--effort quick --dry-run" physattack run "$protocols/stop-sign-detector.yaml" --verbose \
  --out "$work/detector" --stage validate --set "model=$yolox" --set asset.face=us \
  --set "data.frames=$data/scenes/stop-signs" --set data.tracks=
if [ $size = full ]; then  # that sticker, on a real approach
  mkdir -p "$work/clip" && cp "$data/scenes/dashcam/stop-approach.mp4" "$work/clip"
  step clip-import "" physattack captures import "$work/clip" --classes us --sign stop \
    --set route=road --set device=dashcam --set sticker=none --set grade=physical
  step clip-fusion "" physattack run "$protocols/stop-sign-detector.yaml" --verbose \
    --out "$work/clip-run" --stage fusion --set "model=$yolox" --set asset.face=us \
    --set data.frames= --set data.tracks= --set "data.captures=$work/clip/manifest.csv" \
    --set "patch.sticker=$work/detector/patch/sticker.png" --set validation.simulated_drives=2
fi
bench detector_search "--models yolox-nano --tiles refused --seeds 0 --set patch.steps=2 patch.curve=" "$data" "$work/detectors"
bench time_to_detector_sticker "--tracks= --steps 3 --spell 0.1 --spells 1 --tuning 0.1" "$yolox" "$frames" --tracks "$train" \
  --spell 3 --spells 10 --steps 3 6 12 25 100
step guard-yolox "--steps 10" guard "$yolox" "$train" --protect stop --out "$work/yolox-guarded"
bench detector_guard "" "$frames" "$yolox" "$work/yolox-guarded/model.yaml"
if [ $size = full ]; then
  bench cards "" "$test" "$frames" "$work/cards" microsoft/resnet-50 timm/resnet18.a1_in1k facebook/detr-resnet-50
  bench run_time "" "$train" "$test" "$work/run-time"
  bench case_time "" "$data/models/keras-cnn.onnx" "$train" "$test" "$work/case-time"
fi
