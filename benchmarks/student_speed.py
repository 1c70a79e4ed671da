"""A student in each form, beside SetFit and its ONNX export: python benchmarks/student_speed.py TASK STUDENT

The contenders take turns on the task's test rows, and each one's median over the rounds counts. SetFit is
only timed, so one step trains it. It needs `pip install setfit skl2onnx`.
"""

import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import torch

import clozekit
from clozekit.models.hardware import Hardware
from clozekit.runtime.graphs import import_onnxruntime
from rival import SetFit
from students import markdown, shuffled, timed

ROUNDS, ROWS, SETFIT_BATCH = 3, 500, 32


def setfit_onnx(setfit: SetFit, path: Path) -> Callable[[list[str]], Any]:
    """Its batches are sorted by length, as SetFit's own are."""
    onnxruntime = import_onnxruntime()  # Before SetFit's exporter imports it.
    from setfit.exporters.onnx import export_onnx

    body, head = setfit.model_.model_body, setfit.model_.model_head
    with patch("torch.onnx.export", partial(torch.onnx.export, dynamo=False)):  # SetFit expects this one.
        export_onnx(body, head, 17, str(path))
    session = onnxruntime.InferenceSession(path)

    def predict(texts: list[str]) -> Any:
        texts, answers = sorted(texts, key=len), []
        for start in range(0, len(texts), SETFIT_BATCH):
            batch = texts[start : start + SETFIT_BATCH]
            tokens = body.tokenizer(batch, padding=True, truncation=True, return_token_type_ids=True)
            inputs = {each.name: np.array(tokens[each.name]) for each in session.get_inputs()}
            answers.append(session.run(None, inputs)[0])
        return np.concatenate(answers)

    return predict


def contenders(student: str, folder: Path) -> dict[str, Callable[[list[str]], Any]]:
    setfit = SetFit(max_steps=1).fit(["good", "fine", "bad", "dull"], ["a", "a", "b", "b"])
    found = {"SetFit": setfit.predict, "SetFit, its ONNX export": setfit_onnx(setfit, folder / "setfit.onnx")}
    for precision in dict.fromkeys(["fp32", Hardware.choose("cpu").precision, "int8"]):
        found[f"The student, {precision}"] = clozekit.load(student, "cpu", precision).predict
    for precision in "fp32", "int8":
        clozekit.export(clozekit.load(student, "cpu", "fp32"), folder / precision, precision)
        found[f"Its export, {precision}"] = clozekit.load(folder / precision).predict
    return found


def main(task: str, student: str) -> None:
    texts = [text for (text,) in shuffled(task, "test", ROWS).rows]
    with TemporaryDirectory() as folder:
        predictors = contenders(student, Path(folder))
        rounds = [{name: timed(each, texts)[1] for name, each in predictors.items()} for _ in range(ROUNDS)]
    speeds = pd.Series({name: len(texts) / median(each[name] for each in rounds) for name in predictors})
    print(Hardware.choose("cpu").description())
    print(markdown(pd.DataFrame({"Rows a second": speeds, "Over SetFit": speeds / speeds["SetFit"]})))


if __name__ == "__main__":
    main(*sys.argv[1:])
