"""A font for Chinese, Japanese and Korean names, so that the report needs none on the machine that shows it."""

import io
import re
from base64 import b64encode
from functools import cache

from fontTools import subset
from fontTools.ttLib import TTFont
from matplotlib import font_manager
from noto_cjk_sans_jp_regular import FONT_PATH

FAMILY = 'Noto Sans CJK JP'
_UNUSED_TABLES = ['BASE', 'GDEF', 'GPOS', 'GSUB', 'VORG', 'vhea', 'vmtx', 'DSIG']
_CJK = re.compile('[\u1100-\u11ff\u2e80-\ud7ff\uf900-\ufaff\uff00-\uffef\U00020000-\U0003ffff]')


@cache
def families() -> list[str]:
    """For matplotlib, which takes each character from the first font that has it."""
    font_manager.fontManager.addfont(str(FONT_PATH))
    return ['DejaVu Sans', FAMILY, 'sans-serif']


def font_face(text: str) -> str:
    """CSS for a page or an SVG, which embeds the glyphs for the CJK characters in `text`, if it has any."""
    characters = frozenset(_CJK.findall(text))
    return _embedded(characters) if characters else ''


@cache
def _embedded(characters: frozenset[str]) -> str:
    font = TTFont(str(FONT_PATH), lazy=True, recalcBBoxes=False, recalcTimestamp=False)
    subsetter = subset.Subsetter(subset.Options(layout_features=[], drop_tables=_UNUSED_TABLES, desubroutinize=True))
    subsetter.populate(text=''.join(characters))
    subsetter.subset(font)
    font.save(content := io.BytesIO())
    source = f'url(data:font/otf;base64,{b64encode(content.getvalue()).decode()})'
    # As a fallback the font loads too late for Chromium, which draws boxes. Other text still falls through it.
    return (
        f'@font-face {{ font-family: "{FAMILY}"; src: {source}; }} '
        f'body {{ font-family: "{FAMILY}", system-ui, sans-serif !important; }} '
        f'text {{ font-family: "{FAMILY}", "DejaVu Sans", sans-serif !important; }}'
    )
