"""Run the README's example, and draw what it prints as a terminal would."""

import os
import re
import subprocess
import sys
from pathlib import Path

from matplotlib.figure import Figure

HERE = Path(__file__).parent
COLORS = {None: "#dddddd", "2": "#5fd75f", "3": "#ffd75f", "4": "#6fafff"}

example = re.search(r"```python\n(.*?)```", (HERE.parent / "README.md").read_text(), re.S)[1]
options = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "check": True}
output = subprocess.run(
    [sys.executable, "-uc", example], env=os.environ | {"FORCE_COLOR": "1"}, **options
)
lines = [line.split("\r")[-1] for line in output.stdout.decode().rstrip().split("\n")]

figure = Figure(figsize=(7.5, 0.17 * (len(lines) + 1)), facecolor="#1c1c1c")
for number, line in enumerate(lines, 1):
    color = re.match(r"(?:\x1b\[38;5;(\d+)m)?", line)[1]
    text = re.sub(r"\x1b\[[\d;]*m", "", line)
    height = 1 - number / (len(lines) + 1)
    figure.text(0.015, height, text, color=COLORS[color], family="monospace", size=9, va="center")
figure.savefig(HERE / "images/timings.png", dpi=110)
