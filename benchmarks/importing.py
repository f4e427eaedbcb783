"""Importing 12-megapixel photos with boxes, beside just decoding them; and the memory it takes."""

import argparse
import os
import resource
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_table, timed
from PIL import Image

import physattack


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--photos", type=int, default=500)
    count, random = parser.parse_args().photos, np.random.default_rng(0)
    with TemporaryDirectory() as name:
        folder = Path(name)
        blotches = Image.fromarray(random.integers(0, 255, (300, 400, 3), np.uint8))
        blotches.resize((4000, 3000), Image.Resampling.BICUBIC).save(folder / "0.jpg", quality=90)
        files = [folder / f"{number}.jpg" for number in range(count)]
        for file in files[1:]:
            file.write_bytes(files[0].read_bytes())
        boxes = "".join(f"{file.name};900;900;1100;1100;14\n" for file in files)
        (folder / "gt.txt").write_text(boxes, "utf-8")
        decoding = timed(lambda: [Image.open(file).load() and None for file in files])[1]
        rows: list[list[object]] = [["decoding with Pillow", f"{decoding:.1f}", "1.00", count]]
        for step in ("first import", "second, with one photo changed"):
            found, seconds = timed(lambda: physattack.import_captures(folder))
            rows.append([step, f"{seconds:.1f}", f"{seconds / decoding:.2f}", found.decoded])
            os.utime(files[0])
    print_table([["", "seconds", "ratio", "photos decoded"], *rows])
    print(f"peak memory {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024} MB")


if __name__ == "__main__":
    main()
