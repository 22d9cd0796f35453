"""The notebooks and the manual's examples run."""

import re
from pathlib import Path

import nbformat
import plain
import pytest
from nbclient import NotebookClient

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.S | re.M))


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
        return "".join(output.get("text", "") for output in outputs)

    return run


def test_the_timing_notebook_learns_mnist_and_shows_coloured_lines(run_notebook, material):
    printed = run_notebook("01_timing.ipynb")
    assert float(re.search(r"Test accuracy on MNIST: ([\d.]+)%", printed)[1]) >= 97
    assert printed.count("snn | INIT") == 1 and "\x1b[38;5;2msnn | FORWARD" in printed
    assert printed.count("FORWARD") < 25


def test_the_timing_notebook_runs_without_mnist(run_notebook, tmp_path):
    (tmp_path / ".keras/datasets").mkdir(parents=True)
    (tmp_path / ".keras/datasets/mnist.pkl.gz").write_text("a broken download")
    printed = run_notebook("01_timing.ipynb")
    assert "MNIST is not available" in printed and "accuracy on the generated task" in printed


@pytest.mark.parametrize("page", [page for page in PAGES if code_of(page)], ids=lambda p: p.name)
def test_a_pages_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "Warning" not in plain.run_python(code_of(page)).stderr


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
