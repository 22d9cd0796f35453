"""Run the README's first example in a terminal of 80 columns, and draw what is left on it."""

import re
import sys
from pathlib import Path

from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

HERE = Path(__file__).parent
sys.path.append(str(HERE.parent / "tests/helpers"))
from terminals import run_in_terminal  # noqa: E402


def draw(screen, file, paper="#1c1c1c", ink="#dddddd"):
    n_lines = max(number for number, line in enumerate(screen.display, 1) if line.strip())
    figure = Figure(figsize=(0.076 * (screen.columns + 2), 0.17 * (n_lines + 1)), facecolor=paper)
    axes = figure.add_axes((0, 0, 1, 1), xlim=(-1, screen.columns + 1), ylim=(n_lines, -1))
    axes.axis("off")
    for y in range(n_lines):
        for x, char in screen.buffer[y].items():
            color = ink if char.fg == "default" else f"#{char.fg}"
            if char.data == "█":
                axes.add_patch(Rectangle((x, y - 0.4), 1, 0.7, color=color))
            else:
                axes.text(x, y + 0.2, char.data, color=color, family="monospace", size=9)
    figure.savefig(file, dpi=130)


if __name__ == "__main__":
    example = re.search(r"```python\n(.*?)```", (HERE.parent / "README.md").read_text(), re.S)[1]
    draw(run_in_terminal(example, lines=40).screen, HERE / "images/timings.png")
