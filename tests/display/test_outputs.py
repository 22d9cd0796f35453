"""What a real kernel, a pseudo-terminal and a pipe receive."""

import base64
import os
import re
from html.parser import HTMLParser
from xml.etree import ElementTree

import nbformat
import plain
import pytest
from nbclient import NotebookClient
from terminals import emulate, run_in_terminal

from snnlayers.display import streams

NAME = "<b>$x$</b> 層"
SET_UP = f"""
import sys, time, numpy as np
from thinc.api import Adam, Relu, Softmax
from snnlayers import SpikingLayer, fit, operators, summary
operators().enable()
X = np.random.default_rng(0).random((64, 5), np.float32)
data = X, np.arange(64) % 2
model = Relu(8) @ {NAME!r} >> SpikingLayer(6) @ "snn" >> Softmax(2)
def pause(*_): time.sleep(0.45)
def step():
    guesses, backprop = model.begin_update(X)
    backprop(guesses)
"""
FIT = "fit(model, data, valid=data, epochs=3, batch_size=16, callbacks=[pause]);"


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.rows, self.images, self.tags, self.is_in_cell = [], [], set(), False
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        if tag == "tr":
            self.rows.append([])
        if tag in ("td", "th"):
            self.rows[-1].append("")
            self.is_in_cell = True
        if tag == "img":
            picture = base64.b64decode(dict(attributes)["src"].partition(",")[2])
            self.images.append(ElementTree.fromstring(picture))

    def handle_endtag(self, tag):
        self.is_in_cell &= tag not in ("td", "th")

    def handle_data(self, text):
        if self.is_in_cell:
            self.rows[-1][-1] += text


def test_a_notebook_keeps_one_whole_table_for_each_fit_and_each_loop(monkeypatch):
    monkeypatch.delenv("NO_COLOR", raising=False)
    cells = SET_UP, FIT, FIT, "for _ in range(30): step()", "model", "summary(model, X)"
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    client, updates = NotebookClient(notebook), []
    update = client._update_display_id
    monkeypatch.setattr(client, "_update_display_id", lambda *a: updates.append(a) or update(*a))
    client.execute()
    _, first, second, loop, (model,), (summary,) = (cell.outputs for cell in notebook.cells)
    assert len(updates) > 10

    lines = "".join(output.text for output in first if output.output_type == "stream")
    assert len(re.findall(r"\x1b\[38;5;\d+m.* \| [A-Z]+ +\| .*s\b", lines)) == 6
    assert (len(second), len(loop)) == (2, 1)
    for outputs in (first, second, loop):
        table = Page(outputs[-1].data["text/html"])
        header, relu, snn, rest = table.rows
        assert header == ["layer", "output", "forward", "backward", "share of the step", "firing"]
        assert (relu[0], snn[0], rest[0]) == (NAME, "snn", "(the rest)") and all(snn)
        assert sum(int(row[4].rstrip("%")) for row in table.rows[1:]) in (99, 100, 101)
        assert table.tags <= {"div", "table", "thead", "tbody", "tr", "th", "td", "span"}
    assert "after 12 steps" in second[-1].data["text/plain"]
    assert "after 30 steps" in loop[0].data["text/plain"]

    epochs = Page(second[0].data["text/html"])
    assert [row[0] for row in epochs.rows] == ["epoch", "1/3", "2/3", "3/3"]
    curves = [line.get("points") for one in epochs.images for line in one.findall("{*}polyline")]
    assert [len(points.split()) for points in curves] == [3] * 4
    assert Page(model.data["text/html"]).rows[-1] == ["total", "", "116"]
    assert Page(summary.data["text/html"]).rows[2][:4] == ["snn", "SpikingLayer", "(64, 6)", "54"]


def test_a_terminal_is_redrawn_in_place_and_loses_nothing_that_others_print():
    loop = """
import os
for number in range(30):
    step()
    time.sleep(0.02)
    print("line", end=" ")
    print(number, file=sys.stdout, flush=True)
os.write(1, b"from C\\n")
time.sleep(0.3)
step()
"""
    shown = run_in_terminal(SET_UP + FIT + loop + FIT + "assert 'write' not in vars(sys.stdout)")
    lines = shown.lines
    assert [line for line in lines if re.match("line|from", line)] == [
        *(f"line {number}" for number in range(30)),
        "from C",
    ]
    titles = [line for line in lines if "step takes" in line]
    assert [re.search(r"after (\d+)", title)[1] for title in titles] == ["12", "31", "12"]
    assert [line.split()[0] for line in lines if re.match(r" +\d/3 ", line)] == [
        "1/3",
        "2/3",
        "3/3",
    ] * 2
    assert not any("to go" in line for line in lines) and lines[-1].startswith("(the rest)")

    under_way = emulate(shown.raw[: shown.raw.index("from C")]).lines
    assert sum("step takes" in line for line in under_way) == 2


def test_a_pipe_gets_plain_whole_lines():
    environment = os.environ | {"FORCE_COLOR": "", "PYTHONUTF8": "1"}
    result = plain.run_python(SET_UP + FIT + "\nfor _ in range(9): step()", env=environment)
    assert not result.stdout and result.stderr.endswith("\n")
    lines = result.stderr.split("\n")
    assert all(line.isprintable() for line in lines) and "\n\n\n" not in result.stderr
    assert len(lines) == 6 + 6 + 2 + 2 * 7 + 1
    assert re.findall(r"after (\d+) steps", result.stderr) == ["12", "9"]


def luminance(color):
    parts = [int(color[place : place + 2], 16) / 255 for place in (0, 2, 4)]
    linear = [part / 12.92 if part < 0.04045 else ((part + 0.055) / 1.055) ** 2.4 for part in parts]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


@pytest.mark.parametrize("name", ["YELLOW", "GREEN", "BLUE", "RED", "GREY"])
def test_a_colour_stands_out_on_white_and_on_dark_grey(name):
    color = getattr(streams, name)
    in_a_terminal = emulate(streams.paint("x", color)).screen.buffer[0][0].fg
    for own in map(luminance, (in_a_terminal, color.css[1:])):
        assert luminance("ffffff") / own >= 3 and own / luminance("1e1e1e") >= 3
