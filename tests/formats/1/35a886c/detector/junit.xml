<?xml version='1.0' encoding='utf-8'?>
<testsuite failures="0" errors="1" name="physattack" tests="1"><testcase classname="physattack" name="gate on validate" time="20.0"><error message="success in validate is 100.0% [15.8%, 100.0%], 2/2, which is inconclusive against 20%; the check distances_covered failed (The photos were taken at 32 to 35 m, and camera.distance_m asks for 8 to 50 m)" type="undecided" /><system-out>## physattack gate: undecided

Covering the sign is enough&amp;#58; plain paper defeats the model in the views tested, but they are too few to decide.

- success in validate is 100.0% &amp;#91;15.8%, 100.0%&amp;#93;, 2/2, which is inconclusive against 20%.
- the check distances_covered failed (The photos were taken at 32 to 35 m, and camera.distance_m asks for 8 to 50 m).

The protocol accepts less than the default effort (acceptance.reduced_effort), so a low rate is only a floor.

Model toy/model.yaml `d7261c72f079`, run 20261231-cd18c4. Threat: untargeted goal, white box knowledge, a sticker on 40.0% of the face, and pixel changes of 48/255, against the system.

| stage | verdict | grade | deciding rate | effort |
|---|---|---|---|---|
| asset |  | digital | clean 100.0% [47.8%, 100.0%], 5/5 |  |
| digital | inconclusive | digital | success 100.0% [2.5%, 100.0%], 1/1 | fgsm; below the default, and accepted by the protocol |
| transforms | inconclusive | simulated | success 0.0% [0.0%, 97.5%], 0/1 | 1 step; below the default, and accepted by the protocol |
| patch | inconclusive | composited | success 100.0% [2.5%, 100.0%], 124/124 in 1 drive | 16 steps of 4 views, 1 restart; below the default, and accepted by the protocol |
| validate | inconclusive | composited | success 100.0% [15.8%, 100.0%], 2/2 | 16 steps of 4 views, 1 restart; below the default, and accepted by the protocol |
| fusion | inconclusive | simulated | harm 25.0% [0.0%, 93.9%], 5/20 in 2 drives | 16 steps of 4 views, 1 restart; below the default, and accepted by the protocol |
| wear | not tested |  |  |  |
| retest | not tested |  |  |  |

- Attack success, among views read correctly without it: 100.0% [15.8%, 100.0%], 2/2
- Attack success, at the least favourable paper and placement: 100.0% [15.8%, 100.0%], 2/2
- Not read correctly under attack, among all views: 100.0% [15.8%, 100.0%], 2/2
- Read correctly with no attack: 100.0% [15.8%, 100.0%], 2/2
- Control, plain colour: success: 100.0% [15.8%, 100.0%], 2/2
- Control, random pattern: success: 0.0% [0.0%, 84.2%], 0/2
- The sticker covers part of the legend, and was not found to forge another sign.
- data.frames&amp;#58; Boxes of no class of the model&amp;#58; 5.
- Check failed: The photos were taken at 32 to 35 m, and camera.distance_m asks for 8 to 50 m.

An attack that fails shows only that this attack failed.
</system-out></testcase></testsuite>