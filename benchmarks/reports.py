"""Reports as Markdown tables, and as a chart."""

import html

from benchmarks.measuring import OURS

_COLUMNS = {
    "per_cpu_second": ("Events per CPU second", ",.0f"),
    "per_second": ("Events per second", ",.0f"),
    "p99_ms": ("p99 at half load, ms", ".1f"),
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
_WIDTH, _LABELS, _BARS, _ROW = 760, 290, 370, 22


def table(report):
    keys = [key for key in _COLUMNS if key in next(iter(report.rows.values()))]
    compared = OURS in report.rows and len(report.rows) > 1
    lines = [["", *(_COLUMNS[key][0] for key in keys), *(["Flowgen's ratio", "Target"] if compared else [])]]
    lines.append(["---", *["--:"] * (len(lines[0]) - 1)])
    for name, row in report.rows.items():
        lines.append([name, *(format(row[key], _COLUMNS[key][1]) for key in keys)])
        if compared:
            ratio, target = report.rows[OURS]["per_cpu_second"] / row["per_cpu_second"], report.targets.get(name)
            verdict = f"{target:g}×, {'met' if ratio >= target else '**missed**'}" if target else ""
            lines[-1] += ["" if name == OURS else f"{ratio:.2f}×", verdict]
    return f"### {report.title}\n\n" + "".join(f"| {' | '.join(line)} |\n" for line in lines)


def chart(reports):
    """Events per CPU second, with a scale for each scenario."""
    shapes, y = [], 30
    for report in reports:
        if OURS not in report.rows:
            continue
        shapes.append(f'<text x="12" y="{y}" font-weight="bold">{html.escape(report.title)}</text>')
        most = max(row["per_cpu_second"] for row in report.rows.values())
        for name, row in report.rows.items():
            y += _ROW
            width, colour = _BARS * row["per_cpu_second"] / most, "#1f6feb" if name == OURS else "#9aa4af"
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
