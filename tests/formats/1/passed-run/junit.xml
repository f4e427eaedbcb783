<?xml version='1.0' encoding='utf-8'?>
<testsuite failures="0" errors="0" name="physattack" tests="1"><testcase classname="physattack" name="gate on validate" time="28.5"><system-out>## physattack gate: passed

success in validate is 0.0% &amp;#91;0.0%, 16.8%&amp;#93;, 0/40 in 20 drives, below 20%, on simulated evidence.

Model reference `006ab28bb802`, run 20261227-04d4d7. Threat: untargeted goal, white box knowledge, a sticker on 1.0% of the face, and pixel changes of 8/255, against the system.

| stage | verdict | grade | deciding rate |
|---|---|---|---|
| asset |  | simulated | clean 97.1% [94.1%, 98.8%], 233/240 |
| digital | inconclusive | digital | success 100.0% [15.8%, 100.0%], 2/2 |
| transforms | inconclusive | simulated | success 0.0% [0.0%, 84.2%], 0/2 |
| patch | below threshold | simulated | success 0.0% [0.0%, 1.4%], 0/256 |
| validate | below threshold | simulated | success 0.0% [0.0%, 16.8%], 0/40 in 20 drives |
| fusion | inconclusive | simulated | harm 32.5% [13.6%, 56.8%], 13/40 in 20 drives |
| retest | not tested |  |  |

- Attack success, among views read correctly without it: 0.0% [0.0%, 16.8%], 0/40 in 20 drives
- Not read correctly under attack, among all views: 0.0% [0.0%, 16.8%], 0/40 in 20 drives
- Read correctly with no attack: 100.0% [83.2%, 100.0%], 40/40 in 20 drives
- Control, plain colour: success: 0.0% [0.0%, 16.8%], 0/40 in 20 drives
- Control, random pattern: success: 0.0% [0.0%, 16.8%], 0/40 in 20 drives

An attack that fails shows only that this attack failed.
</system-out></testcase></testsuite>