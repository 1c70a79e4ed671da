"""`blend` on well-known tasks: python benchmarks/against_setfit.py METHOD,... [TASK...]

It resumes from the records in results/setfit of a method whose revision is still the same. Those of "blend"
and "quick" are of revision 1, so naming either runs it afresh. The records' times mean nothing: the runs
share cached work, and come from several machines. fit_speed.py measures speed.
"""

import os
import sys
from pathlib import Path

import pandas as pd

import clozekit
from clozekit.api import Study
from clozekit.blend.views.reuse import reusing_features
from rival import SetFit

OUT = Path(__file__).parents[1] / "results" / "setfit"
TASKS = ["sst2", "trec", "tweet-emotion", "ag-news", "mnli-matched"]
MANY_CLASSES = "banking77"
MOST_STEPS = 100
"""For 77 classes, where SetFit's defaults would take more than 11,000."""


def run(task: str, names: list[str]) -> Study:
    # As estimators rather than ids, ours get no prompt from the catalog.
    methods = {
        "setfit": SetFit(max_steps=MOST_STEPS) if task == MANY_CLASSES else SetFit(),
        "quick": clozekit.FewShotClassifier(effort="quick"),
        "blend": clozekit.FewShotClassifier(embedder=SetFit.model),  # Naming it leaves two views.
        "default": clozekit.FewShotClassifier(),
    }
    return clozekit.compare(
        Path(os.environ["CLOZEKIT_DATA"], task),
        {name: methods[name] for name in names},
        k=2 if task == MANY_CLASSES else 4,  # Each of these trains on 2K rows per class.
        seeds=[13, 21, 42],
        max_test=1000,
        unlabelled=0,
        out=OUT,
    )


def print_tables(results: pd.DataFrame) -> None:
    for measure in ("accuracy", "calibration_error"):
        table = results.pivot_table(measure, "dataset", "method")
        table.loc["mean of five"] = table.reindex(TASKS).mean()
        print(f"\n{measure}\n{table.round(3)}")


if __name__ == "__main__":
    with reusing_features():
        for task in sys.argv[2:] or [*TASKS, MANY_CLASSES]:
            study = run(task, sys.argv[1].split(","))
    print(study)
    print_tables(study.results)
