"""`blend` on tasks that its models have not seen: python benchmarks/unseen_tasks.py METHOD,... [TASK...]

Every method gets 8 labelled rows a class, under three seeds, and is scored by macro F1 on up to 500 test
rows. Those that take unlabelled texts get up to 1,000 from the pool, unless their name ends in "-labelled".
It resumes from the records in results/unseen-tasks. Their times mean nothing: the runs share cached work,
and come from several machines.
"""

import os
import sys
from pathlib import Path

import clozekit
from clozekit.api import Study
from clozekit.blend.views.reuse import reusing_features
from rival import FrozenE5, SetFit

OUT = Path(__file__).parents[1] / "results" / "unseen-tasks"
TASKS = ["complaints", "trec", "snips", "issue-types", "medical", "bbc-news"]
METHODS = {
    # With its own defaults, SetFit takes hours for each run on the long texts.
    "setfit": SetFit(max_steps=120, max_length=256, bf16=True),
    "e5": FrozenE5(),
    "blend": clozekit.FewShotClassifier(),
    "blend-labelled": clozekit.FewShotClassifier(),
    "best": clozekit.FewShotClassifier(effort="best"),
    "best-labelled": clozekit.FewShotClassifier(effort="best"),
}


def run(task: str, name: str) -> Study:
    return clozekit.compare(
        Path(os.environ["CLOZEKIT_DATA"], task),
        {name: METHODS[name]},
        k=4,  # Each of these trains on 2K rows per class.
        seeds=[13, 21, 42],
        max_test=500,
        metric="macro_f1",
        unlabelled=0 if name.endswith("-labelled") else 1000,
        out=OUT,
    )


if __name__ == "__main__":
    with reusing_features():
        for task in sys.argv[2:] or TASKS:
            for name in sys.argv[1].split(","):
                study = run(task, name)
    print(study)
