<?xml version='1.0' encoding='utf-8'?>
<testsuite failures="0" errors="0" name="physattack" tests="1"><testcase classname="physattack" name="gate on validate" time="7.0"><system-out>## physattack gate: passed

Covering the sign is enough&amp;#58; a random pattern defeats the model.

- sticker success changed by +0.0% &amp;#91;+0.0%, +0.0%&amp;#93; since the approved run, against a margin of 20%.
- sticker error changed by +0.0% &amp;#91;+0.0%, +0.0%&amp;#93; since the approved run, against a margin of 20%.
- the evidence is simulated.
- the protocol accepts less than the default effort.

The margin judges success over all prints, but at the least favourable paper brightness and placement it is 100.0% &amp;#91;83.2%, 100.0%&amp;#93;, 40/40 in 20 drives, which is not below 20%.

The protocol accepts less than the default effort (acceptance.reduced_effort), so a low rate is only a floor.

31 classes have no test image, so their accuracy was not judged.

Model reference `006ab28bb802`, run 20261231-0a7d01. Threat: untargeted goal, white box knowledge, a sticker on 30.0% of the face, and pixel changes of 8/255, against the system.

| stage | verdict | grade | deciding rate | effort |
|---|---|---|---|---|
| asset |  | simulated | clean 96.7% [93.5%, 98.6%], 232/240 |  |
| digital | not tested |  |  |  |
| transforms | not tested |  |  |  |
| patch | attack succeeds | simulated | success 100.0% [98.5%, 100.0%], 252/252 | 60 steps of 4 views, 1 restart; below the default, and accepted by the protocol |
| validate | attack succeeds | simulated | success 100.0% [83.2%, 100.0%], 40/40 in 20 drives | 60 steps of 4 views, 1 restart; below the default, and accepted by the protocol |
| fusion | not tested |  |  |  |
| wear | not tested |  |  |  |
| retest | not tested |  |  |  |

- Attack success, among views read correctly without it: 100.0% [83.2%, 100.0%], 40/40 in 20 drives
- Attack success, at the least favourable paper and placement: 100.0% [83.2%, 100.0%], 40/40 in 20 drives
- Not read correctly under attack, among all views: 100.0% [83.2%, 100.0%], 40/40 in 20 drives
- Read correctly with no attack: 100.0% [83.2%, 100.0%], 40/40 in 20 drives
- Control, plain colour: success: 35.0% [18.8%, 54.2%], 14/40 in 20 drives
- Control, random pattern: success: 40.0% [21.6%, 60.7%], 16/40 in 20 drives
- Since the approved run, sticker success: +0.0 points (+0.0 to +0.0)
- Since the approved run, sticker error: +0.0 points (+0.0 to +0.0)
- The sticker covers part of the legend, and was not found to forge another sign.

An attack that fails shows only that this attack failed.
</system-out></testcase></testsuite>