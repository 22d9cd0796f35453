"""Write api.md from the public names' signatures and docstrings."""

import inspect
import re
import textwrap
from pathlib import Path

import snnlayers
from snnlayers import core, data, encode, plot
from snnlayers.recipes import delay_network

MODULES = {
    "snnlayers": (snnlayers, snnlayers.__all__),
    "snnlayers.data": (data, data.__all__),
    "snnlayers.encode": (encode, ["delta", "latency", "population", "rate"]),
    "snnlayers.plot": (
        plot,
        ["confusion", "delays", "history", "population_rate", "raster", "timings", "voltages"],
    ),
    "snnlayers.core": (core, [name for name in core.__all__ if name not in snnlayers.__all__]),
    "snnlayers.recipes.delay_network": (
        delay_network,
        ["count_dropped", "make_network", "simulate"],
    ),
}


def entry(name, thing):
    call = name
    is_exception = isinstance(thing, type) and issubclass(thing, Exception)
    if not (getattr(thing, "_is_protocol", False) or is_exception or name == "JaxOps"):
        parameters = inspect.signature(thing).parameters.values()
        bare = inspect.Signature([p.replace(annotation=p.empty) for p in parameters])
        call += str(bare).replace("<factory>", "...")
    summary = re.sub(r"\s+", " ", inspect.getdoc(thing).split("\n\n")[0])
    wrap = {"width": 100, "subsequent_indent": "  ", "break_on_hyphens": False}
    return textwrap.fill(f"- `{call}`", **wrap) + "\\\n" + textwrap.fill(f"  {summary}", **wrap)


def reference():
    parts = ["# API reference", "`help(name)` has each one's arguments and equations."]
    for title, (module, names) in MODULES.items():
        things = {name: getattr(module, name) for name in sorted(names, key=str.lower)}
        entries = [entry(name, thing) for name, thing in things.items() if callable(thing)]
        parts += [f"## {title}", "\n".join(entries)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(reference())
