"""The peers' own virtual environments, made on first use from PyPI.

They go in `benchmarks/.peers`, or in the folder that `SNNLAYERS_PEERS` names.
"""

import json
import os
import shutil
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

HERE = Path(__file__).parent
HOME = Path(os.environ.get("SNNLAYERS_PEERS", HERE / ".peers"))
INSTALLS = {
    "jax": [["adseq==0.9.4", "sparxml", "spyx", "optax"]],
    "torch": [
        ["torch==2.13.0", "snntorch", "DCLS", "numpy", "scipy", "loguru", "einops", "tqdm"],
        ["--no-deps", "spikingjelly"],  # its data sets would bring in a second build of PyTorch
    ],
    "pytensor": [["pytensor"]],
    "glm": [["nemos", "scikit-learn"]],
    "nir": [
        ["torch==2.13.0", "snntorch", "nir", "nirtorch", "numpy", "matplotlib", "pbr"],
        # Norse would bring a second build of PyTorch, and Sinabs a package that downloads more.
        ["--no-deps", "norse", "sinabs"],
    ],
}


def python_for(name):
    python, ready = HOME / name / "bin/python", HOME / name / "ready"
    if not ready.exists():
        print(f"Installing the {name} peers in {HOME / name}", file=sys.stderr)
        base = _newer_python() if name == "jax" else sys.executable
        subprocess.run([base, "-m", "venv", HOME / name], check=True)
        for arguments in INSTALLS[name]:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *arguments], check=True)
        ready.touch()
    return python


def run_script(environment, script, *arguments):
    """Run a script in a peer's environment, or in ours for None, and read the JSON it ends with."""
    command = _command(environment, script, *arguments)
    output = subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout
    return json.loads(output.splitlines()[-1])


def time_in_turns(sides, rounds=5):
    """The figures of scripts that end in `workloads.report`, given as arguments of `run_script`.

    They stay alive and take turns, so that a drift in the machine's speed affects all alike.
    """
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as stack:
        processes = []
        for side in sides:
            processes.append(stack.enter_context(subprocess.Popen(_command(*side), **pipes)))
            _wait_for(processes[-1])
        for process in processes * rounds:
            time.sleep(0.1)  # the last side's threads may still be spinning
            print(file=process.stdin, flush=True)
            _wait_for(process)
        return [json.loads(process.communicate()[0]) for process in processes]


def _wait_for(process):
    while (line := process.stdout.readline()) != "\n":
        if not line:
            raise subprocess.CalledProcessError(process.wait(), process.args)


def _command(environment, script, *arguments):
    python = sys.executable if environment is None else python_for(environment)
    return [python, HERE / script, *map(str, arguments)]


def _newer_python():
    if sys.version_info >= (3, 12):
        return sys.executable
    found = [shutil.which(f"python3.{minor}") for minor in (12, 13)]
    pyenv = Path(os.environ.get("PYENV_ROOT", Path.home() / ".pyenv"))
    for python in (*filter(None, found), *sorted(pyenv.glob("versions/3.1[23]*/bin/python"))):
        if subprocess.run([python, "-V"], capture_output=True).returncode == 0:  # not an idle shim
            return python
    sys.exit("sparx needs Python 3.12: put python3.12 or python3.13 on the PATH")
