"""One episode in plain Python, written from the manual, to check the vectorised loop against."""

import math

from physattack.driving.perception import ALARM


def one_episode(recordings, world, guards, number):
    car, scenario, tick = world.vehicle, world.scenario, 1 / world.vehicle.frame_rate_hz
    tracking, chart, fallback, limits = (
        guards[n] for n in ("tracking", "map", "fallback", "limits")
    )
    drive, true = number // world.episodes.per_drive, scenario.true_kmh

    def stratified_sample(purpose):
        return world.episodes.stratified_sample(purpose)[number]

    frames = list(zip(recordings.distance_m[drive], recordings.labels[drive], strict=True))
    speed = cruise = car.speed_kmh / 3.6 * (0.9 + 0.2 * stratified_sample("speed"))
    gap, braking = frames[0][0] + 2 * stratified_sample("start"), 0.0
    mapped = (
        None
        if stratified_sample("map") >= chart.coverage
        else math.inf
        if stratified_sample("map age") < chart.stale
        else true
    )
    map_offset = chart.offset_m if stratified_sample("map place") < chart.mislocated else 0
    history, belief, unseen, falling_back = [], None, 0.0, False
    queue = [(None, 0, False)] * round(car.latency_s / tick)
    found = {"line_speed_kmh": 0, "peak_braking_ms2": 0, "needless_braking_ms2": 0}

    while True:
        in_view, passed = bool(frames), [label for distance, label in frames if distance >= gap]
        frames, history = frames[len(passed) :], history + passed[-1:]
        run = history[-tracking.confirm_frames :]
        steady = len(run) == tracking.confirm_frames and len(set(run)) == 1
        if passed and steady and not math.isnan(scenario.demands_kmh[run[0]]):
            belief = run[0]
        unseen = 0 if history[-1:] == [belief] or belief is None else unseen + tick * in_view
        belief = None if unseen > tracking.memory_s + 1e-9 else belief

        limit, offset = None if belief is None else scenario.demands_kmh[belief], 0
        conflict = (steady and run[0] == ALARM) or (None not in (limit, mapped) and limit != mapped)
        if mapped not in (None, math.inf) and (limit is None or mapped < limit):
            limit, offset = mapped, map_offset
        queue.append((limit, offset, conflict))
        limit, offset, conflict = queue.pop(0)

        falling_back, hardest = falling_back or conflict, min(limits.braking_ms2, car.braking_ms2)
        if falling_back and (limit is None or limit > fallback.speed_kmh):
            limit, offset, hardest = fallback.speed_kmh, -gap, min(hardest, fallback.braking_ms2)
        limit = None if limit is None else min(limit, car.speed_kmh + limits.largest_rise_kmh)
        target = cruise if limit is None else limit / 3.6
        wanted = min((target - speed) / tick, car.acceleration_ms2)
        if target < speed:
            even = (speed**2 - target**2) / (2 * max(gap + offset - 0.5, 1e-9))
            wanted = -min(
                -wanted if target else math.inf, even, hardest, braking + limits.jerk_ms3 * tick
            )

        after = speed + wanted * tick
        moving = tick if after > 0 else speed / -wanted
        after = 0 if after < 1e-9 else after
        covered = (speed + after) / 2 * moving
        if 0 < gap <= covered:
            found["line_speed_kmh"] = 3.6 * math.sqrt(speed**2 + 2 * wanted * gap)
        braking = max(-wanted, 0)
        found["peak_braking_ms2"] = max(found["peak_braking_ms2"], braking)
        if limit is not None and limit < true - scenario.tolerance_kmh:
            found["needless_braking_ms2"] = max(found["needless_braking_ms2"], braking)
        gap, speed = gap - covered, after
        if speed == 0 or gap <= -80:
            return found | {"end_speed_kmh": 3.6 * speed}
