#!/usr/bin/env python3
"""Runs the scientific examples, and draws the plots of docs/science.md from what they write."""

import csv
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
COLOURS = ["#0072b2", "#d55e00", "#009e73"]
Rows = list[dict[str, str]]


@dataclass
class Plot:
    """Exact values are lines, and the network's are dots."""

    x_ticks: list[int]
    y_ticks: list[int]
    parts: list[str] = field(default_factory=list)

    def at(self, x: float, y: float) -> tuple[int, int]:
        across = (x - self.x_ticks[0]) / (self.x_ticks[-1] - self.x_ticks[0])
        up = (y - self.y_ticks[0]) / (self.y_ticks[-1] - self.y_ticks[0])
        return round(60 + 520 * across), round(260 - 220 * up)

    def text(self, x: int, y: int, words: object, colour: str = "#222") -> None:
        self.parts.append(f'<text x="{x}" y="{y}" fill="{colour}">{words}</text>')

    def series(self, rows: Rows, x: str, number: int, name: str) -> None:
        colour = COLOURS[number]

        def places(column: str) -> list[str]:
            return ["{} {}".format(*self.at(float(row[x]), float(row[column]))) for row in rows]

        line = f'<path fill="none" stroke="{colour}" d="M{"L".join(places("exact"))}"/>'
        dots = "".join(f"M{place}h0" for place in places("network"))
        self.parts += [line, f'<path stroke="{colour}" stroke-width="4" d="{dots}"/>']
        self.text(520 - 80 * number, 24, name, colour)

    def save(self, name: str, x_label: str, y_label: str) -> None:
        for x in self.x_ticks:
            self.text(self.at(x, 0)[0], 278, x)
        for y in self.y_ticks:
            self.text(44, self.at(0, y)[1] + 4, y)
        self.text(320, 296, x_label)
        self.text(140, 24, f"{y_label}: exact (line) and learnt (dots)")
        (ROOT / "docs" / name).write_text(
            '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 600 304" width="600" '
            'font-family="sans-serif" font-size="13" text-anchor="middle" stroke-linecap="round">\n'
            '<rect width="600" height="304" fill="white"/>\n'
            '<path fill="none" stroke="#999" d="M60 40V260H580"/>\n'
            + "\n".join(self.parts)
            + "\n</svg>\n"
        )


def run(example: str, table: str) -> Rows:
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run([ROOT / "build" / "bin" / example], cwd=folder, check=True)
        return list(csv.DictReader((Path(folder) / table).read_text().splitlines()))


def main() -> None:
    rows, plot = run("burgers_pinn", "burgers.csv"), Plot([-1, 0, 1], [-1, 0, 1])
    for number, t in enumerate(["1", "0.5", "0.25"]):
        plot.series([row for row in rows if row["t"] == t], "x", number, f"t = {t}")
    plot.save("burgers.svg", "x", "u")

    rows, plot = run("force_field", "forces.csv"), Plot([-5, 0, 5], [-5, 0, 5])
    plot.series(sorted(rows, key=lambda row: float(row["exact"])), "exact", 0, "")
    plot.save("forces.svg", "exact force", "force")

    rows, plot = run("lorenz_forecast", "forecast.csv"), Plot([0, 20, 40, 60, 80], [-3, 0, 3])
    for number, name in enumerate("zyx"):
        plot.series([row for row in rows if row["coordinate"] == name], "step", number, name)
    plot.save("forecast.svg", "step", "value / 10")


if __name__ == "__main__":
    main()
