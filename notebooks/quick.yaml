# A small protocol for the notebooks: a drawn stop sign, and short searches.
format_version: 1
model: reference
asset: {sign: stop}
threat: {goal: untargeted, knowledge: white_box, perturbation: sticker, boundary: system}
harm: {scenario: missed_stop}
acceptance: {success: 20%}
digital: {samples: 12, epsilons: [2/255, 8/255], attacks: [fgsm, pgd]}
transforms: {steps: 5, views: 2}
patch: {max_area: 15%, steps: 80, restarts: 1, curve: []}
validation: {simulated_drives: 6, frames: 12}
fusion: {episodes: 20, frame_rate_hz: 10}
