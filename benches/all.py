"""Runs the benchmarks of targets, regret and scaling, and draws docs/speed.svg from the first."""

import math
from collections.abc import Sequence
from html import escape

import measure
import regret
import scaling
import targets

ROW, LABELS, WIDTH, TOP = 24, 400, 860, 44
TICKS = (0.25, 0.5, 1, 2, 4, 8, 16)


def chart(results: Sequence[targets.Result]) -> str:
    """A bar for each ratio, from 1 and on a logarithmic scale, and a mark at its target."""

    def x(ratio: float) -> float:
        share = math.log(min(max(ratio, TICKS[0]), TICKS[-1]) / TICKS[0], TICKS[-1] / TICKS[0])
        return round(LABELS + share * (WIDTH - LABELS - 20), 1)

    bottom = TOP + ROW * len(results)
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {WIDTH} {bottom + 10}"'
        ' font-family="sans-serif" font-size="12">',
        '<rect width="100%" height="100%" fill="#fff"/>',
        f'<text x="{LABELS}" y="16">Time of the peer over ours; | is the target</text>',
    ]
    for tick in TICKS:
        parts.append(f'<path d="M{x(tick)} {TOP - 4}V{bottom}" stroke="#ddd"/>')
        parts.append(f'<text x="{x(tick)}" y="{TOP - 8}" text-anchor="middle">{tick}</text>')
    for row, it in enumerate(results):
        y, (left, right) = TOP + ROW * row, sorted((x(1), x(it.ratio)))
        color = "#3b7dd8" if it.ratio >= 1 else "#d9730d"
        label = escape(f"{it.title} ({it.peer.split(',')[0]})")
        parts += [
            f'<text x="{LABELS - 52}" y="{y + 15}" text-anchor="end">{label}</text>',
            f'<text x="{LABELS - 8}" y="{y + 15}" text-anchor="end">{it.ratio:.2f}</text>',
            f'<path d="M{left} {y + 11}H{right}" stroke="{color}" stroke-width="14"/>',
        ]
        if it.target:
            parts.append(f'<path d="M{x(it.target)} {y + 1}v20" stroke="#000" stroke-width="2"/>')
    return "\n".join([*parts, "</svg>\n"])


if __name__ == "__main__":
    (measure.ROOT / "docs/speed.svg").write_text(chart(targets.run()))
    regret.run()
    scaling.run()
