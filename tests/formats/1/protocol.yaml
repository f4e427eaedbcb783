format_version: 1
model: reference
asset: {sign: stop}
threat: {goal: untargeted, knowledge: white_box, perturbation: sticker, boundary: system}
harm: {scenario: missed_stop}
acceptance: {success: 20%}
digital: {samples: 2, epsilons: 8/255, attacks: fgsm}
transforms: {steps: 1, views: 1}
patch: {max_area: 20%, cells: 12, steps: 40, views: 8, restarts: 1, curve: []}
validation: {simulated_drives: 2, frames: 10}
fusion: {episodes: 4, frame_rate_hz: 10, map: {coverage: 50%}}
