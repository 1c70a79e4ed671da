"""What the prefix cache gains `icl`."""

from functools import partial

import numpy as np
import pandas as pd
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import clozekit
from clozekit.registry import DEFAULT_DECODER
from harness import command, main, rows_a_second, show, shuffled


@command(examples=2, rows=2, rounds=1)
def cache(model=DEFAULT_DECODER, task="sst2", examples=16, rows=64, rounds=3):
    """Rows a second of `icl`, and of plain Transformers on the same strings, both in fp32 on the CPU.

    Transformers reads each prompt once where every label is one token, and computes only the logits it needs.
    """
    labelled = shuffled(task, "train").groupby("label").head(examples)
    settings = {"n_examples": examples, "calibration": "none", "device": "cpu", "precision": "fp32"}
    clf = clozekit.InContextClassifier(model, **settings).fit(labelled["text"], labelled["label"])
    prompt, tokenizer = clf.network_, AutoTokenizer.from_pretrained(model)
    encode = partial(tokenizer.encode, add_special_tokens=not tokenizer.chat_template)
    plain = AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)

    @torch.no_grad()
    def reference(text: str) -> list[float]:
        string = prompt.model.text(prompt.chat(prompt.context, (text,)))
        start = len(encode(string))
        wholes = [tuple(encode(f"{string} {each}")) for each in prompt.answers]
        logits = {
            ids: plain(torch.tensor([ids]), logits_to_keep=len(ids) - start + 1, use_cache=False).logits[0]
            for ids in {whole[:-1] for whole in wholes}
        }
        return [logits[ids[:-1]].log_softmax(1)[:, ids[start:]].trace().item() for ids in wholes]

    texts = shuffled(task, "test", rows)["text"].tolist()
    predictors = {"icl": clf.predict_proba, "Transformers": lambda texts: list(map(reference, texts))}
    speeds = rows_a_second(predictors, texts, rounds)
    table = pd.DataFrame({"Rows a second": speeds, "Times as fast": speeds / speeds["Transformers"]})
    show(table, f"{model} on {task}, with {len(prompt.context)} examples")
    gaps = prompt.read([(text,) for text in texts[:4]]).logits - np.array(list(map(reference, texts[:4])))
    print(f"\nThe largest difference in a label's log-probability, on four rows: {abs(gaps).max():.1g}")


if __name__ == "__main__":
    main(globals())
