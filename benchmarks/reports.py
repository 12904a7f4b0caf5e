"""Reports as Markdown tables, and as a chart."""

import html

from benchmarks.measuring import OURS, TUNED

_COLUMNS = {
    "per_cpu_second": ("Events per CPU second", ",.0f"),
    "per_second": ("Events per second", ",.0f"),
    "p99_ms": ("p99 at {rate:,} a second, ms", ".1f"),
    "ready_s": ("Ready after, s", ".2f"),
    "idle_mb": ("Idle memory, MB", ".1f"),
    "wall_s": ("Time, s", ".2f"),
    "cores": ("Cores busy", ".2f"),
    "cpu_s": ("CPU, s", ".2f"),
    "cpu_s_after": ("At 10×, s", ".2f"),
    "cpu_ms": ("CPU, ms", ".1f"),
    "import_mb": ("The import's memory, MB", ".0f"),
    "growth": ("Growth", ".1f"),
    "speed_up": ("Times as fast", ".1f"),
    "peak_mb": ("Peak memory, MB", ".0f"),
    "peak_mb_after": ("At 10×, MB", ".0f"),
}
_RATIOS = {OURS: "Flowgen's ratio", TUNED: "Ratio when tuned"}
# A contender that takes less than this share of the offered load has not kept up. The rest is noise.
_KEEPING_UP = 0.9
_WIDTH, _LABELS, _BARS, _ROW = 760, 290, 370, 22


def table(report, rate):
    """Each ratio is Flowgen's events per CPU second over those of the row's peer."""
    keys = [key for key in _COLUMNS if key in next(iter(report.rows.values()))]
    peers = [name for name in report.rows if not name.startswith(OURS)]
    ours = [name for name in _RATIOS if name in report.rows and peers]
    lines = [["", *(_COLUMNS[key][0].format(rate=rate) for key in keys), *(_RATIOS[name] for name in ours)]]
    lines.append(["---", *["--:"] * (len(lines[0]) - 1)])
    for name, row in report.rows.items():
        ratios = (report.rows[one]["per_cpu_second"] / row["per_cpu_second"] for one in ours)
        cells = [_cell(row, key, rate) for key in keys]
        lines.append([name, *cells, *(f"{ratio:.2f}×" if name in peers else "" for ratio in ratios)])
    return f"### {report.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def _cell(row, key, rate):
    if key == "p99_ms" and row["load_taken"] < _KEEPING_UP:
        return f"cannot keep up ({row['load_taken'] * rate:,.0f} a second)"
    return format(row[key], _COLUMNS[key][1])


def chart(reports):
    """Events per CPU second, with a scale for each scenario."""
    shapes, y = [], 30
    for report in reports:
        if not report.rows.keys() & _RATIOS:
            continue
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{html.escape(report.title)}</text>')
        most = max(row["per_cpu_second"] for row in report.rows.values())
        for name, row in report.rows.items():
            y += _ROW
            width, colour = _BARS * row["per_cpu_second"] / most, "#1f6feb" if name.startswith(OURS) else "#9aa4af"
            shapes += [
                f'<text x="{_LABELS - 8}" y="{y}" text-anchor="end">{html.escape(name)}</text>',
                f'<rect x="{_LABELS}" y="{y - 13}" width="{width:.0f}" height="16" fill="{colour}"/>',
                f'<text x="{_LABELS + width + 6:.0f}" y="{y}">{row["per_cpu_second"]:,.0f}</text>',
            ]
        y += 2 * _ROW - 8
    shapes.append(f'<text x="12" y="{y}" fill="#57606a">Events per CPU second; longer is better.</text>')
    head = f'<svg xmlns="http://www.w3.org/2000/svg" width="{_WIDTH}" height="{y + 16}" font-family="sans-serif"'
    return "\n".join(
        [f'{head} font-size="13">', '<rect width="100%" height="100%" fill="white"/>', *shapes, "</svg>\n"]
    )
