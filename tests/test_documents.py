"""The notebooks and the manual's examples run."""

import re
import runpy
import shlex
import shutil
from pathlib import Path

import nbformat
import plain
import pytest
from nbclient import NotebookClient
from thinc.api import Config, registry

from snnlayers.cli import main

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page, language="python"):
    return "\n".join(re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.S | re.M))


def text_of(output):
    return output.get("text") or output.get("data", {}).get("text/plain", "")


@pytest.fixture
def run_notebook(tmp_path, monkeypatch):
    """Runs a notebook in an empty home folder, and returns what it printed."""
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.delenv("XLA_FLAGS")

    def run(name):
        notebook = nbformat.read(ROOT / "notebooks" / name, as_version=4)
        NotebookClient(notebook, resources={"metadata": {"path": tmp_path}}).execute()
        outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
        return "".join(text_of(output) for output in outputs)

    return run


def test_the_timing_notebook_learns_mnist_and_shows_coloured_lines(run_notebook, material):
    printed = run_notebook("01_timing.ipynb")
    assert float(re.search(r"Test accuracy on MNIST: ([\d.]+)%", printed)[1]) >= 97
    assert printed.count("snn  | INIT") == 1 and "\x1b[38;5;28msnn  | FORWARD" in printed
    assert printed.count("FORWARD") == printed.count("A training step takes") == 2


def test_the_timing_notebook_runs_without_mnist(run_notebook, tmp_path):
    (tmp_path / ".keras/datasets").mkdir(parents=True)
    (tmp_path / ".keras/datasets/mnist.pkl.gz").write_text("a broken download")
    printed = run_notebook("01_timing.ipynb")
    assert "MNIST is not available" in printed and "accuracy on the generated task" in printed


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    seeding = "import thinc.api; thinc.api.fix_random_seed(0)\n"
    assert "Warning" not in plain.run_python(seeding + code_of(page)).stderr


def test_the_delays_notebook_recovers_the_delays(run_notebook):
    before, after = re.search(
        r"error: ([\d.]+) ms before, ([\d.]+)", run_notebook("02_delays.ipynb")
    ).groups()
    assert float(after) < float(before) / 4


def test_the_jax_notebook_runs_on_four_devices(run_notebook):
    printed = run_notebook("03_jax.ipynb")
    assert "4 devices" in printed and printed.count("same output: True") == 3


def test_the_profiling_notebook_speeds_a_model_up_and_fits_a_glm(run_notebook):
    printed = run_notebook("04_profiling.ipynb")
    assert "Costliest: smoothing" in printed and "same output: True" in printed
    assert float(re.search(r"Correlation with the true weights: ([\d.]+)", printed)[1]) > 0.8


def test_the_digits_notebook_learns_streams_and_exports(run_notebook, material):
    printed = run_notebook("05_spoken_digits.ipynb")
    assert float(re.search(r"Test accuracy on spoken digits: ([\d.]+)%", printed)[1]) >= 95
    assert "The stream agrees: True" in printed and "NIR agrees: True" in printed


def test_the_manuals_commands_and_configs_run(material, tmp_path, monkeypatch):
    """The `make` commands are how these tests are run in the first place."""
    monkeypatch.chdir(tmp_path)
    commands = [line for page in PAGES for line in code_of(page, "sh").splitlines()]
    commands = [
        shlex.split(line, comments=True)
        for line in commands
        if line and not line.startswith("make ")
    ]
    for program, *arguments in commands:
        for name in (word for word in arguments if word.endswith(".h5")):
            shutil.copyfile(material / "data/spoken_digits_test.h5", name)
        assert program == "snnlayers" and main(arguments) == 0
    configs = [Config().from_str(text) for page in PAGES if (text := code_of(page, "ini"))]
    assert commands and [registry.resolve(c)["model"].name for c in configs] == ["SpikingLayer"]


def test_the_reference_is_up_to_date():
    script = runpy.run_path(str(ROOT / "docs/make_reference.py"))
    assert (ROOT / "docs/api.md").read_text() == script["reference"](), "run docs/make_reference.py"


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.name)
def test_a_notebook_is_stored_with_its_outputs_and_no_local_path(path):
    cells = [cell for cell in nbformat.read(path, as_version=4).cells if cell.cell_type == "code"]
    assert all(cell.execution_count for cell in cells) and any(cell.outputs for cell in cells)
    texts = [text_of(output) for cell in cells for output in cell.outputs]
    assert not re.search(r"(^|[\s'\"])/\w+/|Warning", "".join(texts))
