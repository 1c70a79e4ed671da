"""Where labelling tools' exports keep their texts and labels. Models' suggestions never count as labels."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import zip_longest

from clozekit.io.labels import Unlabelled, parsed_list, parsed_nesting
from clozekit.io.layout.names import LABELS, name_key
from clozekit.io.nested.paths import as_list, lookup
from clozekit.io.table import as_string, is_blank, non_blank
from clozekit.labels import class_key
from clozekit.text import Json, JsonObject

Record = JsonObject
"""A row by column name. Every row of a table has the same keys."""


@dataclass(frozen=True)
class Export:
    tool: str
    matches: Callable[[Sequence[Record]], bool]
    """Whether a table's first rows have this shape."""
    labels: Callable[[Record], Record]
    """A row's label for each question that the annotators were asked."""
    texts: Callable[[Record], Record] | None = None
    """What the annotators were shown, if other columns could be mistaken for it."""


def _has(*columns: str, nested: str | None = None) -> Callable[[Sequence[Record]], bool]:
    """Matches a table with these columns, and with an object in the column `nested`."""
    return lambda records: (
        records[0].keys() >= set(columns)
        and (nested is None or any(isinstance(record.get(nested), dict) for record in records))
    )


def _object(value: Json) -> Record:
    return value if isinstance(value, dict) else {}


def _objects(value: Json) -> list[Record]:
    return [item for item in as_list(value) if isinstance(item, dict)]


def _majority(votes: Iterable[tuple[str, Json]]) -> Record:
    """For each question, the answer that more than half of its annotators gave."""
    answers = defaultdict(list)
    for question, answer in votes:
        if not is_blank(answer) and answer != []:
            answers[question].append(answer)
    labels = {}
    for question, given in answers.items():
        keys = [frozenset(map(as_string, as_list(answer))) for answer in given]
        key, count = Counter(keys).most_common(1)[0]
        agreed = 2 * count > len(given)
        labels[question] = given[keys.index(key)] if agreed else Unlabelled("annotators who disagree")
    return labels


def _is_prodigy(records: Sequence[Record]) -> bool:
    answers = [class_key(answer) for answer in non_blank(record.get("answer") for record in records)]
    if "_task_hash" in records[0]:
        return bool(answers)
    verdicts = sum(answer in ("accept", "reject", "ignore") for answer in answers)
    return 2 * verdicts > len(answers) and not records[0].keys().isdisjoint({"label", "accept"})


def _prodigy(record: Record) -> Record:
    """`answer` judges the options chosen in `accept`, or else the one `label` that was proposed."""
    column = next(name for name in ("accept", "label", "answer") if name in record)
    label, answer = record[column], class_key(as_string(record["answer"]))
    if answer not in ("accept", "reject", ""):
        return {column: Unlabelled(f"the answer {answer[:20]!r}")}
    if not answer:  # A label that was only proposed.
        return {column: Unlabelled()}
    if column == "answer":
        return {column: label}
    if column == "label" and isinstance(label, str) and not is_blank(label):
        return {column: {label: answer == "accept"}}
    if label is None:  # A yes-or-no row in a file of choices.
        label = record.get("label")
    return {column: label if answer == "accept" else Unlabelled("no accepted label")}


def _label_studio(record: Record) -> Record:
    annotations = _objects(record.get("annotations") or record.get("completions"))
    finished = [each for each in annotations if not (each.get("was_cancelled") or each.get("skipped"))]
    ground_truth = [each for each in finished if each.get("ground_truth")]
    results = [result for each in ground_truth or finished for result in _objects(each.get("result"))]
    return _majority((str(each.get("from_name", "label")), _choice(each.get("value"))) for each in results)


def _choice(value: Json) -> Json:
    """The answer to one of Label Studio's Choices, Taxonomy or Rating questions."""
    value = _object(value)
    if "start" in value:  # It is about a span, not about the whole text.
        return None
    paths = [" > ".join(map(as_string, as_list(path))) for path in as_list(value.get("taxonomy"))]
    return value.get("choices") or paths or value.get("rating")


def _flat_label_studio(record: Record) -> Record:
    """JSON-MIN lists a task's data, its id, the answers and the annotator. CSV sorts the columns by name."""
    names = list(record)
    if "id" in record and names.index("id") < names.index("annotator"):
        names = names[names.index("id") :]
    bookkeeping = {"id", "annotator", "annotation_id", "created_at", "updated_at", "lead_time", "agreement"}
    return {name: _flat_answer(record[name]) for name in names if name not in bookkeeping}


def _flat_answer(cell: Json) -> Json:
    """One choice is written as it is, and any other answer as JSON."""
    return next(filter(None, map(_choice, _objects(parsed_nesting(cell)))), cell)


def _submitted(responses: Iterable[tuple[str, Record]]) -> Record:
    """Argilla also keeps drafts and discarded responses. Some of its exports give no status."""
    return _majority(
        (name, each.get("value")) for name, each in responses if each.get("status") in (None, "submitted")
    )


def _argilla(record: Record) -> Record:
    """Argilla 2 groups the responses by question, and its server and Argilla 1 group them by annotator."""
    responses = record["responses"]
    if isinstance(responses, dict):
        votes = [(question, each) for question, given in responses.items() for each in _objects(given)]
    else:
        votes = [
            (question, _object(each) | {"status": response.get("status")})
            for response in _objects(responses)
            for question, each in _object(response.get("values")).items()
        ]
    return {} if record.get("status") == "discarded" else _submitted(votes)


def _flat_argilla(record: Record) -> Record:
    """Each question has a list of responses, and a list of their statuses."""
    return _submitted(
        (name, {"value": answer, "status": status})
        for name, answers in record.items()
        if name.endswith(".responses")
        for answer, status in zip_longest(
            as_list(parsed_list(answers or None)), as_list(parsed_list(record.get(f"{name}.status") or None))
        )
    )


def _flat_argilla_texts(record: Record) -> Record:
    return {
        name: cell for name, cell in record.items() if ".responses" not in name and ".suggestion" not in name
    }


def _feedback_responses(record: Record) -> list[tuple[str, Record]]:
    """In Argilla 1's feedback data sets, each question is a column that holds a list of responses."""
    responses = [(name, each) for name, cell in record.items() for each in _objects(cell)]
    return [(name, each) for name, each in responses if each.keys() >= {"user_id", "value", "status"}]


def _argilla_1(record: Record) -> Record:
    discarded = record.get("status") == "Discarded"
    return {"annotation": Unlabelled("the status 'Discarded'") if discarded else record["annotation"]}


def _has_cats(records: Sequence[Record]) -> bool:
    has_label_column = any(name_key(name) in names for name in records[0] for names in LABELS)
    return not has_label_column and any(isinstance(record.get("cats"), dict | list) for record in records)


def _cats(record: Record) -> Record:
    """Scores by class; or, in spaCy 2's training files, a list of each class with its score."""
    pairs = _objects(record["cats"]) if isinstance(record["cats"], list) else []
    return {"cats": {str(pair.get("label")): pair.get("value") for pair in pairs} or record["cats"] or None}


def _early_doccano(record: Record) -> Record:
    """Spans are passed on whole, to be refused as labels."""
    are_spans = lookup(record, "annotations.start_offset") is not None
    return {"label": lookup(record, "annotations" if are_spans else "annotations.label")}


def _is_doccano(records: Sequence[Record]) -> bool:
    return all(isinstance(records[0].get(name), list) for name in ("label", "Comments"))


EXPORTS = [
    Export("Prodigy", _is_prodigy, _prodigy),
    *(
        Export("Label Studio", _has(key, nested="data"), _label_studio, lambda row: _object(row["data"]))
        for key in ("annotations", "completions")
    ),
    Export("Label Studio", _has("annotation_id", "annotator", "lead_time"), _flat_label_studio),
    Export("Argilla", _has("responses", nested="fields"), _argilla, lambda row: _object(row["fields"])),
    Export(
        "Argilla",
        lambda records: any(name == "_server_id" or name.endswith(".responses.users") for name in records[0]),
        _flat_argilla,
        _flat_argilla_texts,
    ),
    Export(
        "Argilla",
        _has("annotation", "annotation_agent"),
        _argilla_1,
        lambda row: _object(row.get("inputs")) or {"text": row.get("text")},
    ),
    Export(
        "Argilla",
        lambda records: "external_id" in records[0] and any(map(_feedback_responses, records)),
        lambda row: _submitted(_feedback_responses(row)),
    ),
    Export("doccano", _has("annotations", "annotation_approver"), _early_doccano),
    # doccano gives an empty list to the rows that nobody has read yet.
    Export("doccano", _is_doccano, lambda row: {"label": row["label"] or None}),
    Export("spaCy or doccano", _has_cats, _cats),
]
