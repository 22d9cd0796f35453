"""What `profile` costs on the dense workload, and how well it measures known sleeps."""

import time

import numpy as np
import ours
from thinc.api import Model, chain
from workloads import WORKLOADS, median_ms

from snnlayers import profile


def sleeper(name, seconds, *children):
    def forward(model, X, is_train):
        time.sleep(seconds)
        return model.layers[0](X, is_train) if children else (X, None)

    return Model(name, forward, layers=children)


def main():
    model, times = ours.build(WORKLOADS["dense"]), []
    step = ours.training_step(model, WORKLOADS["dense"])
    for _ in range(40):
        plain = median_ms(step, 1, 5)
        with profile(model):
            times.append((plain, median_ms(step, 1, 5)))
    without, with_profile = np.median(times, axis=0)
    print(f"A step takes {without:.2f} ms, and {with_profile:.2f} ms when profiled")

    shared = sleeper("shared", 0.01)
    model = chain(sleeper("outer", 0.02, shared), shared)
    with profile(model) as report:
        median_ms(lambda: model.predict(None), 0, 20)
    for row in report.rows()[:2]:
        print(f"{row.name} slept 400 ms, and is given {1000 * row.own:.1f}")


if __name__ == "__main__":
    main()
