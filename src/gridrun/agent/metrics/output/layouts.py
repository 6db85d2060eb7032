"""What is known of all the lines of one shape."""

import enum
import re
from collections.abc import Sequence
from dataclasses import dataclass

from gridrun.agent.metrics.output import shapes, words
from gridrun.agent.metrics.output.shapes import Name, Number, Slot

_MOST_BYTES = 1 << 20  # of the keys of each cache
_BYTES_FOR_EACH = 100
_MARK = re.compile(rb"0|nan\b|inf\b|NaN|Inf|NAN|INF|Traceback|metric|\($|\{$")
_SIGN = re.compile(rb"=|:|\.0|0 ?[%/]|nan\b|inf\b|NaN|Inf|NAN|INF|metric|\($|\{$")


class Kind(enum.Enum):
    PLAIN = enum.auto()
    ERASURE = enum.auto()  # spaces drawn over a bar
    TQDM = enum.auto()
    RICH = enum.auto()
    KERAS = enum.auto()
    EPOCH_HEADING = enum.auto()
    DUMP = enum.auto()  # this and the rest begin a passage of several lines
    WARNING = enum.auto()
    TABLE = enum.auto()
    SUMMARY = enum.auto()


class Scale(enum.Enum):
    """What a point's step counts."""

    NONE = enum.auto()
    EPOCH = enum.auto()
    BATCH = enum.auto()  # within an epoch
    STEP = enum.auto()


@dataclass(slots=True, eq=False)
class Layout:
    kind: Kind = Kind.PLAIN
    width: int = 0  # its tokens
    rank: Slot | None = None
    metrics: Sequence[tuple[Name, Number]] = ()
    scale: Scale = Scale.NONE
    may_echo: bool = False  # it tells of a checkpoint or a best, so its values may be old ones
    step: Number | None = None
    n: Number | None = None  # with the next, how far its epoch or its bar has come
    total: Number | None = None
    title: str = ""  # a bar's
    counts_epochs: bool = False
    tail: "Layout | None" = None  # what was printed after a bar, on its line


NOTHING = Layout()
GLUED = Layout()  # `print` writes its newline apart, so the lines of two ranks may run together
_ERASURE = Layout(Kind.ERASURE)


class Layouts(dict[bytes, Layout]):
    """Gives the layout for a line whose digits are zeroed. It forgets, to stay small."""

    def __init__(self) -> None:
        self._by_shape: dict[bytes, Layout] = {}
        self._bytes = self._shape_bytes = 0

    def __missing__(self, zeroed: bytes) -> Layout:
        if _MARK.search(zeroed) and (
            _SIGN.search(zeroed) or words.is_measure(zeroed.decode(errors="replace"))
        ):
            shape = shapes.shape_of(zeroed)
            layout = self._by_shape.get(shape) or self._study(shape)
        else:
            layout = _ERASURE if zeroed.endswith(b" \r") and zeroed.isspace() else NOTHING
        self._bytes += len(zeroed) + _BYTES_FOR_EACH
        if self._bytes > _MOST_BYTES:
            self.clear()
            self._bytes = 0
        self[zeroed] = layout
        return layout

    def _study(self, shape: bytes) -> Layout:
        # Its patterns take long to compile, and many scripts print no metric.
        from gridrun.agent.metrics.output.study import layout_of

        self._shape_bytes += len(shape) + _BYTES_FOR_EACH
        if self._shape_bytes > _MOST_BYTES // 2:
            self._by_shape.clear()
            self.clear()
            self._bytes = self._shape_bytes = 0
        layout = self._by_shape[shape] = layout_of(shape.decode(errors="replace"))
        return layout
