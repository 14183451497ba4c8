"""Table 2 of Zhu et al. (KDD 2022): what kind of change an effective Nettack makes."""

from __future__ import annotations

import argparse
import statistics

import robustgnn
from robustgnn.attack import Nettack, select_targets
from robustgnn.evaluation import analyze_changes, homophily_ratio


def row(name: str, seeds: int) -> str:
    found = []
    for seed in range(seeds):
        data = robustgnn.datasets.load(name, split=(0.1, 0.1, 0.8), seed=seed)
        attack = Nettack(seed=seed)
        predicted = attack.surrogate_logits(data).argmax(1)
        targets = [v for v in select_targets(data, 60, seed=seed) if predicted[v] == data.y[v]]
        found.append(analyze_changes(data, attack(data, 1, targets=targets), predicted))
    flips = [analysis.flips for analysis in found]
    shares = [
        sum(getattr(analysis, key) * analysis.flips for analysis in found) / sum(flips)
        for key in ("additions", "heterophilous", "heterophilous_predicted")
    ]
    gambits = statistics.median(degree for a in found for degree in a.gambit_degrees)
    cells = [
        f"{homophily_ratio(data):.3f}",
        sum(flips),
        *(f"{s:.1%}" for s in shares),
        f"{gambits:g}",
    ]
    return f"{name:<10}" + "".join(f"{cell:>12}" for cell in cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", nargs="+", default=["cora", "citeseer", "fb100", "snap"])
    parser.add_argument("--seeds", type=int, default=3)
    args = parser.parse_args()
    print("Heterophilous flips are counted by true label and by the surrogate's prediction.")
    header = "homophily", "flips", "additions", "by label", "predicted", "gambit deg."
    print(" " * 10 + "".join(f"{cell:>12}" for cell in header))
    for name in args.data:
        print(row(name, args.seeds), flush=True)


if __name__ == "__main__":
    main()
