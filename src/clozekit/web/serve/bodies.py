"""The JSON of requests and responses. These classes check it, and describe it in the OpenAPI document."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Generic, Literal, Self, TypeVar

from pydantic import AfterValidator, BaseModel, ConfigDict, Discriminator, Field, Tag, model_validator

from clozekit.runtime.explain import ExampleIndex
from clozekit.runtime.rows import Row
from clozekit.text import JsonObject, printable
from clozekit.web.serve.questions import ExplanationsQuestion, PredictionsQuestion, Record, ScoresQuestion

T = TypeVar("T")
_BRANCHES = ("<first>", "<second>")


def _either(first: Any, second: Any, is_second: Any) -> Any:
    """A union that reports only the faults of the branch that was meant."""
    union = Annotated[first, Tag(_BRANCHES[0])] | Annotated[second, Tag(_BRANCHES[1])]
    return Annotated[union, Discriminator(lambda value: _BRANCHES[is_second(value)])]


def _not_blank(text: str) -> str:
    if not text.strip():
        raise ValueError("The text is blank")
    return text


# With a constraint of its own, Pydantic would refuse a text that ends in half an emoji.
Text = Annotated[str, Field(json_schema_extra={"minLength": 1}), AfterValidator(_not_blank)]
Id: Any = _either(str, int, lambda value: not isinstance(value, str))


class _Strict(BaseModel):
    """A misspelt key is an error, or a client could miss that its target accuracy had no effect."""

    model_config = ConfigDict(extra="forbid", strict=True)


class TextsRequest(_Strict, Generic[T]):
    model_config = ConfigDict(title="Texts")

    texts: T
    ids: list[Id] | None = Field(None, description="One for each text. Each prediction gets its `id` back.")
    target_accuracy: float | None = Field(
        None, gt=0, lt=1, description="Adds `needs_review`, such that the other rows reach this accuracy."
    )
    strict: bool = Field(False, description="Sets the cutoff by a bound on the accuracy, not an estimate.")
    explain: bool = Field(False, description="Adds `runner_up`, `reason` and `words`. It is far slower.")

    @model_validator(mode="after")
    def _check_together(self) -> Self:
        if self.strict and self.target_accuracy is None:
            raise ValueError("strict needs a target_accuracy, such as 0.95")
        if self.ids is not None and len(self.ids) != len(self.rows()):
            raise ValueError(f"There are {len(self.rows())} texts, but {len(self.ids)} ids")
        return self

    def question(self, examples: ExampleIndex | None) -> PredictionsQuestion:
        if self.explain:
            return ExplanationsQuestion(self.target_accuracy, self.strict, examples)
        return PredictionsQuestion(self.target_accuracy, self.strict)

    def response(self, records: list[Record]) -> dict[str, list[Record]]:
        if not self.explain:  # The reason was then only for the metrics.
            records = [{name: each[name] for name in each if name != "reason"} for each in records]
        if self.ids is not None:
            records = [{"id": key} | each for key, each in zip(self.ids, records, strict=False)]
        return {"predictions": records}

    def rows(self) -> list[Row]:
        texts: Any = self.texts
        return [(each,) if isinstance(each, str) else tuple(each) for each in texts]


class Pair(_Strict):
    text: Text
    text_pair: Text


class Parameters(_Strict):
    top_k: int | None = Field(None, ge=1, description="How many classes to list. Default: all.")
    function_to_apply: Literal["softmax", "sigmoid"] | None = Field(
        None, description="Scores are always probabilities, so this must be the model's own function."
    )


class InputsRequest(_Strict, Generic[T]):
    """The form of Hugging Face's text classification."""

    model_config = ConfigDict(title="Inputs")

    inputs: T
    parameters: Parameters | None = None
    options: dict[str, Any] | None = Field(None, description="Older clients send this. It has no effect.")

    def question(self, examples: ExampleIndex | None) -> ScoresQuestion:
        return ScoresQuestion(self.parameters.top_k if self.parameters else None)

    def response(self, records: list[Record]) -> list[list[Record]]:
        return [each["scores"] for each in records]

    def rows(self) -> list[Row]:
        inputs: Any = self.inputs if isinstance(self.inputs, list) else [self.inputs]
        return [(each,) if isinstance(each, str) else (each.text, each.text_pair) for each in inputs]


def request_type(width: int, max_texts: int) -> Any:
    """Either form of request, for a model that reads `width` texts in each row."""
    row: Any = Text if width == 1 else Annotated[list[Text], Field(min_length=width, max_length=width)]
    one: Any = Text if width == 1 else Pair
    texts: Any = Annotated[list[row], Field(max_length=max_texts)]
    inputs = _either(one, Annotated[list[one], Field(max_length=max_texts)], lambda it: isinstance(it, list))
    return _either(
        TextsRequest[texts],
        InputsRequest[inputs],  # type: ignore[valid-type]
        lambda body: isinstance(body, dict) and "inputs" in body,
    )


def request_examples(width: int) -> dict[str, JsonObject]:
    """The bodies that /docs offers, each of which a model that reads `width` texts in each row answers."""
    text = "The bill came twice."
    examples: JsonObject = {"texts": {"texts": [text if width == 1 else [text] * width]}}
    if width <= 2:  # Hugging Face's form has no place for a third text.
        examples["inputs"] = {"inputs": [text if width == 1 else {"text": text, "text_pair": text}]}
    return {name: {"value": body} for name, body in examples.items()}


def explanation(faults: Sequence[Mapping[str, Any]]) -> str:
    """The first few of Pydantic's faults in one line, without the texts that they were found in."""
    lines = []
    for fault in faults[:3]:
        place = ".".join(str(step)[:40] for step in fault["loc"][1:] if step not in _BRANCHES)
        if fault["type"] == "json_invalid":
            return f"The body is not valid JSON, at character {place}."
        if not place and fault["type"] != "value_error":
            return 'Send {"texts": [...]} or {"inputs": ...}, with the header Content-Type: application/json.'
        lines.append(f"{place}: {fault['msg'].removeprefix('Value error, ')}.".removeprefix(": "))
    return printable(" ".join(lines))


Label = str | int | float | bool


class Example(BaseModel):
    text: str
    label: str


class Prediction(BaseModel):
    id: str | int = Field("", description="Only where the request has `ids`.")
    prediction: Label | list[Label] = Field(description="The class, or a multi-label model's classes.")
    confidence: float
    needs_review: bool = Field(False, description="Only where the request has `target_accuracy`.")
    runner_up: Label | None = Field(None, description="With `explain`: the next likeliest class.")
    reason: Literal["unsure", "novel"] | None = Field(None, description="With `explain`: why to review it.")
    words: list[str] = Field([], description="With `explain`: the words that mattered most.")
    examples: list[Example] = Field([], description="With `explain`, if the server has `--examples`.")


class PredictionsResponse(BaseModel):
    predictions: list[Prediction]


class Score(BaseModel):
    label: str
    score: float


class Problem(BaseModel):
    detail: str
