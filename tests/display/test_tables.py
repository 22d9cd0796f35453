import numpy as np
import plain
import pytest
from hypothesis import given
from hypothesis import strategies as st
from thinc.api import chain
from wcwidth import wcswidth

from snnlayers import History, Readout, SpikingLayer, Stream, benchmark, record
from snnlayers.display.as_html import as_html
from snnlayers.display.as_text import table_lines
from snnlayers.display.blocks import Bar, Column, Table
from snnlayers.display.streams import GREEN
from snnlayers.display.text import format_bytes, format_count, format_seconds


@pytest.mark.parametrize(
    ("formatted", "expected"),
    [
        (format_seconds(0.000257), "257 µs"),
        (format_seconds(2e-7), "0.20 µs"),
        (format_seconds(0.00099996), "1.00 ms"),
        (format_seconds(0.009999), "10.0 ms"),
        (format_seconds(4000), "4,000 s"),
        (format_bytes(12), "12 B"),
        (format_bytes(2_345_678), "2.35 MB"),
        (format_count(7), "7"),
        (format_count(3.1e10), "31.0 G"),
    ],
)
def test_numbers_have_three_digits_in_a_unit_that_suits(formatted, expected):
    assert formatted == expected


@given(st.lists(st.text(max_size=90), min_size=1, max_size=3), st.floats(0, 1))
def test_any_names_give_aligned_lines_that_fit_and_no_markup(names, share):
    columns = Column("name", is_left=True), Column("spare", spare=1), Column("bar"), Column("end")
    table = Table(columns, [[name, "x" * 30, Bar([(share, GREEN)]), "|"] for name in names])
    lines = table_lines(table, width=80)
    assert all(line.isprintable() for line in lines) and len(lines) == 2 + len(names)
    assert len({wcswidth(line) for line in lines}) == 1 and wcswidth(lines[0]) <= 80
    plain_table = Table(columns, [["a", *row[1:]] for row in table.rows])
    assert as_html([table]).count("<") == as_html([plain_table]).count("<")


def words(result):
    return [line.split() for line in repr(result).splitlines() if "─" not in line]


def test_a_history_prints_a_row_for_each_epoch():
    history = History([0.5, 0.01234567], [0.25, 1.0], valid_loss=[np.nan, 1e6], best_epoch=0)
    history.firing_rates["<a>"] = [0.1, 0.00001]
    assert words(history)[:3] == [
        ["epoch", "loss", "accuracy", "valid", "loss", "firing"],
        ["1/2", "0.5000", "25.0%", "nan", "10.0%"],
        ["2/2", "0.01235", "100.0%", "1.000e+06", "<0.1%"],
    ]
    assert "<a>" not in history._repr_html_() and "no epochs" in repr(History())


def test_a_recording_and_a_stream_print_as_tables():
    x = (plain.noise(2, 10, 3) > 0).astype(np.float32)
    model = chain(benchmark(SpikingLayer(4, recurrent=True), "<i>"), Readout(5)).initialize(X=x)
    recording, stream = record(model, x), Stream(model)
    n_spikes = int(recording["<i>"].spikes.sum())
    assert words(recording)[3][:2] == ["total", f"{int(x.sum()) * 4 + n_spikes * 9:,}"]
    assert repr(stream) == "A Stream at rest."
    stream(x), stream(x[:, :3])
    assert repr(stream).startswith("A Stream of 2 samples, after 13 steps (13 ms) in 2 chunks")
    assert words(stream)[2] == ["<i>", "SpikingLayer", "neurons,", "feedback", "64", "B"]
    assert "<i>" not in stream._repr_html_() + recording._repr_html_()
