<?xml version='1.0' encoding='utf-8'?>
<testsuite failures="0" errors="1" name="physattack" tests="1"><testcase classname="physattack" name="gate on validate" time="1.6"><error message="validate was not tested" type="undecided" /><system-out>## physattack gate: undecided

validate was not tested.

Model reference-hardened `018dd59a25fa`, run 20261227-353a2b. Threat: untargeted goal, white box knowledge, a sticker on 1.0% of the face, and pixel changes of 8/255, against the system.

| stage | verdict | grade | deciding rate |
|---|---|---|---|
| asset |  | simulated | clean 90.8% [86.5%, 94.2%], 218/240 |
| digital | inconclusive | digital | success 100.0% [15.8%, 100.0%], 2/2 |
| transforms | not tested |  |  |
| patch | not tested |  |  |
| validate | not tested |  |  |
| fusion | not tested |  |  |
| retest | not tested |  |  |


An attack that fails shows only that this attack failed.
</system-out></testcase></testsuite>