"""How well `topics` finds a sheet's classes, and a class that a model has never seen."""

import resource
import time
from functools import cache

import numpy as np
import pandas as pd
from sklearn.cluster import KMeans
from sklearn.metrics import normalized_mutual_info_score

import clozekit
from clozekit.blend.views.reuse import reusing_features
from harness import command, main, read, show

TASKS = ("snips", "products", "banking77", "bbc-news")
MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def sheet(task: str, rows: int) -> pd.DataFrame:
    """Return the last rows of the shuffled training pool and the test set. Of many classes, the last ten."""
    parts = [read(task, split).sample(frac=1, random_state=0) for split in ("train", "test")]
    both = pd.concat(parts, ignore_index=True).drop_duplicates("text")
    classes = np.random.RandomState(1).permutation(np.unique(both["label"]))
    return both[both["label"].isin(classes[classes != "oos"][-10:])][-rows:]


@cache
def minilm():
    from sentence_transformers import SentenceTransformer

    return SentenceTransformer(MINILM, device="cpu")


def peer_topics(peer: str, texts: list[str], vectors: np.ndarray, classes: int, seed: int) -> np.ndarray:
    if peer == "k-means":
        return KMeans(classes, n_init=10, random_state=seed).fit_predict(vectors)
    from bertopic import BERTopic

    model = BERTopic()
    model.umap_model.random_state = seed
    return np.array(model.fit_transform(texts, vectors)[0])


@command(tasks=["trec"], rows=30, peers=[])
def classes(tasks=TASKS, rows=600, peers=("k-means", "bertopic"), seeds=(0, 1, 2), settings=None):
    """Score the topics of a sheet by their NMI with its classes, beside peers that read it with MiniLM.

    k-means is told the number of classes. BERTopic has its defaults, and its outliers count as one topic.
    """
    scores, counts = {}, {}
    for task in tasks:
        texts, labels = (sheet(task, rows)[column].tolist() for column in ("text", "label"))
        classifier = clozekit.FewShotClassifier(**settings or {})
        found = {"topics": [clozekit.topics(texts, classifier=classifier).rows["topic"]]}
        vectors = minilm().encode(texts) if peers else None
        for peer in peers:
            found[peer] = [peer_topics(peer, texts, vectors, len(set(labels)), seed) for seed in seeds]
        scores[task] = {
            name: 100 * np.mean([normalized_mutual_info_score(labels, each) for each in runs])
            for name, runs in found.items()
        }
        counts[task] = {name: np.mean([len(set(each) - {-1}) for each in found[name]]) for name in found}
    table = pd.DataFrame(scores)
    show(table.assign(mean=table.mean(axis=1)), "NMI, in per cent")
    show(pd.DataFrame(counts), "Topics found")


def trial(rows: pd.DataFrame, seed: int, week: int, per_class: int, settings: dict) -> dict[str, bool]:
    """Fit without one class, and look at a week in which it has a tenth of the rows, and at one with none."""
    rows = rows.sample(frac=1, random_state=seed)
    sizes = rows["label"].value_counts().sort_index()
    large = sizes.index[sizes >= week // 10]
    is_withheld = rows["label"] == large[seed % len(large)]
    is_labelled = rows.groupby("label").cumcount() < per_class
    labelled, known = rows[is_labelled & ~is_withheld], rows[~is_labelled & ~is_withheld]["text"][:week]
    model = clozekit.FewShotClassifier(**settings).fit(labelled["text"], labelled["label"])
    texts = pd.concat([known[: week - week // 10], rows[is_withheld]["text"][: week // 10]])
    found, quiet = (clozekit.topics(each, classifier=model) for each in (texts, known))
    is_first = is_withheld[texts.index][found.rows["topic"] == 0].mean() > 0.5
    return {
        "first group": is_first,
        "first and announced": is_first and found.summary["is_new"][0],
        "announced with no new class": quiet.summary["is_new"].any(),
    }


@command(tasks=["trec"], rows=120, trials=1, week=40)
def against(
    tasks=("snips", "products", "banking77", "clinc150"), rows=600, trials=10, week=300, settings=None
):
    """Count how often a withheld class is most of the first group, and how often there is a false alarm.

    The classes are withheld in turn. The model has 8 or 16 labels a class, and by default quick effort.
    """
    settings, results = settings or {"effort": "quick"}, {}
    with reusing_features():
        for task in tasks:
            pool = sheet(task, rows)
            runs = [trial(pool, seed, week, (8, 16)[seed % 2], settings) for seed in range(trials)]
            results[task] = 100 * pd.DataFrame(runs).mean()
    table = pd.DataFrame(results)
    show(table.assign(mean=table.mean(axis=1)), "Trials, in per cent")


@command(task="trec", rows=30)
def cost(task="sst2", rows=50_000, settings=None):
    """Time `topics` on a sheet, and again once its vectors are cached, and give the peak of memory."""
    texts = read(task, "train")["text"].drop_duplicates()[:rows].tolist()
    costs = {}
    for run in "first", "cached":
        start = time.perf_counter()
        clozekit.topics(texts, classifier=clozekit.FewShotClassifier(**settings or {}))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
        costs[run] = {"seconds": time.perf_counter() - start, "peak MB": peak}
    show(pd.DataFrame(costs), f"{len(texts):,} rows")


if __name__ == "__main__":
    main(globals())
