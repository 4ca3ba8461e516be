"""A PDF that writes any script for which this computer has a font, and gives the code point of any other character."""

from __future__ import annotations

import math
from contextlib import suppress
from pathlib import Path

import matplotlib
from fpdf import FPDF
from matplotlib import font_manager, ft2font

_BUNDLED = Path(matplotlib.get_data_path(), "fonts/ttf")
_LINE_HEIGHT = 0.48  # in millimetres for each point of the font's size


class UnicodePdf(FPDF):
    def __init__(self) -> None:
        super().__init__(format="A4")
        self.add_font("text", "", _BUNDLED / "DejaVuSans.ttf")
        self.add_font("text", "B", _BUNDLED / "DejaVuSans-Bold.ttf")
        self.set_text_shaping(True)
        self._drawable = set(ft2font.FT2Font(str(_BUNDLED / "DejaVuSans.ttf")).get_charmap())
        self._fallbacks: list[str] = []
        self.without_font: set[str] = set()

    def line_of(
        self, text: str, x: float, y: float, width: float, size: float = 9, style: str = "", align: str = "L"
    ) -> float:
        """Write wrapped text, and return the height at which it ends."""
        text = "".join(c if c.isprintable() or c in "\u200c\u200d" else ascii(c)[1:-1] for c in text)
        if wanted := {c for c in text if ord(c) not in self._drawable} - self.without_font:
            self._find_fonts(wanted)
        text += "".join(f" U+{ord(c):04X}" for c in text if c in self.without_font)
        self.set_font("text", style, size)
        self.set_xy(x, y)
        self.multi_cell(width, size * _LINE_HEIGHT, text, align=align)
        return self.get_y()

    def height_of(self, text: str, width: float, size: float, style: str = "") -> float:
        """Return an estimate of the height that `line_of` needs. An exact one would lay the text out twice."""
        letter_width = size * (0.25 if style else 0.22)
        return size * _LINE_HEIGHT * math.ceil(len(text) * letter_width / width)

    def _find_fonts(self, wanted: set[str]) -> None:
        # The last of them has a placeholder for every character, which keeps the text there to be copied.
        installed = sorted(font_manager.findSystemFonts(), key=_plainness)
        for file in [*map(Path, installed), *_BUNDLED.glob("LastResort*.ttf")]:
            with suppress(Exception):  # a font that cannot be read or embedded is passed over
                offered = ft2font.FT2Font(str(file)).get_charmap()
                if found := {c for c in wanted if ord(c) in offered}:
                    self.add_font(name := f"fallback{len(self._fallbacks)}", "", file)
                    self._fallbacks.append(name)
                    self.set_fallback_fonts(self._fallbacks, exact_match=False)
                    if file.parent == _BUNDLED:
                        break
                    self._drawable.update(offered)
                    wanted -= found
            if not wanted:
                return
        self.without_font |= wanted


def _plainness(file: str) -> tuple[int, str]:
    return sum(word in file.lower() for word in ("bold", "italic", "oblique", "serif", "thin", "light", "black")), file
