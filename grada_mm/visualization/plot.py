"""A figure with its caption, and how figures are drawn and saved."""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import matplotlib
from matplotlib.figure import Figure

from grada_mm.artifacts.files import readable
from grada_mm.visualization.fonts import families, font_face

COLOURS = {'student': '#1f77b4', 'teacher': '#e8710a', 'source': '#d62728', 'target': '#1f77b4'}


@contextmanager
def style() -> Iterator[None]:
    """Names are text: `$` starts no formula, and an SVG leaves its glyphs to the browser."""
    settings = {'text.parse_math': False, 'svg.fonttype': 'none', 'font.family': families(), 'font.size': 9}
    settings |= {'axes.spines.top': False, 'axes.spines.right': False, 'svg.hashsalt': 'grada-mm'}
    with matplotlib.rc_context(settings), warnings.catch_warnings():  # type: ignore[arg-type]
        warnings.filterwarnings('ignore', 'Glyph .* missing')
        yield


def canvas(width: float, height: float) -> Figure:
    return Figure((width, height), layout='constrained')


def short(name: str) -> str:
    name = readable(name)
    return name if len(name) <= 28 else name[:27] + '…'


@dataclass(frozen=True)
class Plot:
    name: str
    title: str
    caption: str
    figure: Figure

    def render(self, mark: str) -> dict[str, bytes]:
        """The figure in each format, with a warning above it if there is one."""
        rendered = {}
        with style():
            if mark:
                self.figure.suptitle(mark, color='#b3261e')
            for suffix in ('png', 'svg'):
                buffer = io.BytesIO()
                self.figure.savefig(buffer, format=suffix, dpi=110)
                self.figure.set_layout_engine('none')  # the layout is the slow part, and is now done
                rendered[suffix] = buffer.getvalue()
        if rule := font_face(rendered['svg'].decode()):
            rendered['svg'] = rendered['svg'].replace(b'</style>', f'{rule}</style>'.encode(), 1)
        return rendered
