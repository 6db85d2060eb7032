"""Draws the mean best loss so far against the epochs spent."""

import itertools
import math
import statistics
from html import escape

from sweeps import Sweep

WIDTH, HEIGHT = 680, 410
LEFT, RIGHT, TOP, BOTTOM = 64, 660, 56, 362
FIRST_EPOCH = 30
# Each of Optuna's lines is dashed, in the colour of the strategy that it is the peer of.
STYLES = (
    ("#999999", "none"),
    ("#009e73", "none"),
    ("#0072b2", "none"),
    ("#d55e00", "none"),
    ("#0072b2", "5 4"),
    ("#d55e00", "5 4"),
)


def as_svg(results: dict[str, list[Sweep]]) -> str:
    curves = {name: mean_best(by_seed) for name, by_seed in results.items()}
    longest = max(2 * FIRST_EPOCH, *map(len, curves.values()))
    low = math.floor(min(curve[-1] for curve in curves.values()) * 100) / 100
    high = low + 0.06

    def x(epoch: int) -> float:
        share = math.log(epoch / FIRST_EPOCH) / math.log(longest / FIRST_EPOCH)
        return round(LEFT + share * (RIGHT - LEFT), 1)

    def y(loss: float) -> float:
        return round(BOTTOM - (min(loss, 2 * high) - low) / (high - low) * (BOTTOM - TOP), 1)

    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {HEIGHT}" width="{WIDTH}" '
        'font-family="sans-serif" font-size="13">',
        '<rect width="100%" height="100%" fill="white"/>',
        f'<clipPath id="frame"><rect y="{TOP}" width="{WIDTH}" height="{HEIGHT}"/></clipPath>',
        text((LEFT + RIGHT) / 2, HEIGHT - 10, "Epochs spent", "middle"),
        '<g transform="rotate(-90)">',
        text(-(TOP + BOTTOM) / 2, 18, "Best validation loss, mean over seeds", "middle"),
        "</g>",
    ]
    for loss in (low + hundredths / 100 for hundredths in range(7)):
        parts.append(f'<path d="M{LEFT} {y(loss)}H{RIGHT}" stroke="#e5e5e5"/>')
        parts.append(text(LEFT - 6, y(loss) + 4, f"{loss:.2f}", "end"))
    for epoch in (digit * 10**power for power in range(1, 6) for digit in (1, 3)):
        if FIRST_EPOCH <= epoch <= longest:
            parts.append(f'<path d="M{x(epoch)} {TOP}V{BOTTOM}" stroke="#e5e5e5"/>')
            parts.append(text(x(epoch), BOTTOM + 17, f"{epoch:,}", "middle"))
    for row, (name, (colour, dashes)) in enumerate(zip(curves, STYLES, strict=True)):
        curve, pen = curves[name], f'stroke="{colour}" stroke-width="2" stroke-dasharray="{dashes}"'
        end = max(FIRST_EPOCH, len(curve))
        spaced = {round(FIRST_EPOCH * (end / FIRST_EPOCH) ** (n / 80)) for n in range(81)}
        points = " ".join(f"{x(at)},{y(curve[:at][-1])}" for at in sorted(spaced))
        left, level = LEFT + (0, 150, 330)[row // 2], 16 + 19 * (row % 2)
        parts += [
            f'<polyline points="{points}" fill="none" {pen} clip-path="url(#frame)"/>',
            f'<circle cx="{x(end)}" cy="{y(curve[-1])}" r="3.5" fill="{colour}"/>',
            f'<path d="M{left} {level}h24" {pen}/>',
            text(left + 30, level + 4, name, "start"),
        ]
    return "\n".join([*parts, "</svg>\n"])


def mean_best(by_seed: list[Sweep]) -> list[float]:
    """After each epoch, until the longest sweep ends. One that has ended keeps its best."""
    bests = [list(itertools.accumulate(itertools.chain(*sweep), min)) for sweep in by_seed]
    return [
        statistics.fmean(one[min(epoch, len(one) - 1)] for one in bests)
        for epoch in range(max(map(len, bests)))
    ]


def text(x: float, y: float, words: str, anchor: str) -> str:
    return f'<text x="{x:g}" y="{y:g}" text-anchor="{anchor}">{escape(words)}</text>'
