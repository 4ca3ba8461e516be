"""A quick method whose behaviour an image's first pixel decides. It measures the image's second pixel."""

import ctypes
import os
import sys
import time
from pathlib import Path

from ocupipe import Disc, Ellipse, Finding, Measurement, Method, Ungradable, hookimpl

RAISE, HANG, CRASH, SLOW, REFUSE, LOOKS_LEFT, CUP = range(1, 8)


class Probe(Method):
    name = "probe"

    offset: float = 0
    diary: Path | None = None

    def analyse(self, photo):
        order, (high, low, _) = photo.pixels[0, 0, 0], photo.pixels[0, 1].tolist()
        print("a plugin may print")
        if self.diary:
            with self.diary.open("a") as diary:
                diary.write(f"{high * 256 + low}\n")
        if order == RAISE:
            raise RuntimeError("as ordered")
        if order == HANG and sys.platform == "linux":
            ctypes.PyDLL(None).sleep(600)  # without letting any other thread run
        if order in (HANG, SLOW):
            time.sleep(600 if order == HANG else 1)
        if order == CRASH:
            os.abort() if sys.platform == "win32" else ctypes.string_at(0)
        if order == REFUSE:
            raise Ungradable("Refused as ordered.")
        if order == CUP:  # the third pixel holds the ratio and the confidence, in hundredths
            from ocupipe_plugins.fundus.measurements import fundus_finding

            ratio, confidence = photo.pixels[0, 2, :2] / 100
            cup = Ellipse(20, 20, 32 * ratio + self.offset, 16 * ratio, 90)
            return fundus_finding(photo.pixels.shape[:2], Disc(Ellipse(20, 20, 32, 32)), cup, confidence)
        values = [Measurement("serial", high * 256 + low + self.offset), Measurement("disc_height_px", 50)]
        return Finding("fundus", values, apparent_eye="OS" if order == LOOKS_LEFT else None)


@hookimpl
def ocupipe_plugins():
    return [Probe]
