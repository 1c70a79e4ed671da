"""Which row is the header, and which columns hold the texts and the label."""

import pytest

from clozekit import InputError
from clozekit.io.sources.reading import read_examples
from clozekit.io.table import ReadOptions

TWO_TEXTS = "".join(f"Is it day {n} yet?,It is day {n} now,{'yes' if n % 2 else 'no'}\n" for n in range(6))


@pytest.mark.parametrize(
    "names", ["sentence1,sentence2", "Premise,Hypothesis", "question,sentence", "text,text_pair"]
)
def test_pairs_are_found_in_their_own_order(write, names):
    first, second = names.split(",")
    examples = read_examples(write("a.csv", f"{second},{first},label\n{TWO_TEXTS}"))
    assert examples.fields == (first, second)
    assert examples.rows[0] == ("It is day 0 now", "Is it day 0 yet?")


def test_two_long_columns_need_a_choice(write):
    path = write("a.csv", f"ask, reply ,ok\n{TWO_TEXTS}")
    with pytest.raises(InputError, match=r"'ask', 'reply' .* --text"):
        read_examples(path)
    assert read_examples(path, ReadOptions(text=("Reply", "1"))).fields == ("reply", "ask")
    assert read_examples(path, fields=("reply",)).fields == ("reply",)


def test_fields_fix_the_number_of_texts(write):
    assert read_examples(write("a.csv", TWO_TEXTS), fields=("a", "b")).fields == ("text", "text_pair")
    with pytest.raises(InputError, match="Expected one text"):
        read_examples(write("a.csv", f"premise,hypothesis,label\n{TWO_TEXTS}"), fields=("text",))
    with pytest.raises(InputError, match="Expected a pair"):
        read_examples(write("a.csv", "text,label\nA short text,x\n"), fields=("premise", "hypothesis"))


def test_two_likely_labels_need_a_choice(write):
    path = write("a.csv", "text,team,urgent\n" + "".join(f"Text {n},t{n % 2},{n > 2}\n" for n in range(6)))
    with pytest.raises(InputError, match=r"'team', 'urgent' .* --label"):
        read_examples(path)
    assert read_examples(path, ReadOptions(label="team")).counts() == {"t0": 3, "t1": 3}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (ReadOptions(text=("txet",)), "Did you mean 'text'"),
        (ReadOptions(label="text", text=("text",)), "a different column"),
        (ReadOptions(text=("1", "2", "3")), "not 3 times"),
        (ReadOptions(label="label"), "Columns 2, 3 .* are all 'label'"),
        (ReadOptions(), "Columns 2, 3 .* could each be the label"),
    ],
)
def test_bad_choices(write, options, message):
    with pytest.raises(InputError, match=message):
        read_examples(write("a.csv", "text,label,label\nhello,a,b\n"), options)


def test_a_usual_name_on_a_score_is_not_the_text(write):
    rows = "".join(f"{n % 2},What I think of film {n}\n" for n in range(6))
    assert read_examples(write("a.csv", f"review,opinion\n{rows}")).fields == ("opinion",)


def test_a_class_named_like_a_column_is_no_header(write):
    rows = "How to pay?,question\nIt came broken,complaint\nWhere is it?,question\nToo late,complaint\n"
    assert read_examples(write("a.csv", rows)).counts() == {"complaint": 2, "question": 2}


def test_a_first_row_that_may_be_either_needs_a_choice(write):
    rows = "".join(f"Something was wrong on day {n},team {'ab'[n % 2]}\n" for n in range(6))
    path = write("a.csv", f"What went wrong today?,Question\n{rows}")
    with pytest.raises(InputError, match=r"whether row 1 .* is a header"):
        read_examples(path)
    assert len(read_examples(path, ReadOptions(text=("What went wrong today?",)))) == 6
    assert len(read_examples(path, ReadOptions(label="Question"))) == 6
    assert len(read_examples(path, ReadOptions(text=("1",), label="2"))) == 7


def test_chinese_text_is_found_by_content(write):
    path = write(
        "a.csv",
        "编号,评论,类别\n1,这家店非常好吃,好评\n2,等了两个小时,好差\n3,服务很周到啊,好评\n4,再也不来了,好差\n",
    )
    examples = read_examples(path)
    assert (examples.fields, examples.counts()) == (("评论",), {"好评": 2, "好差": 2})


@pytest.mark.parametrize("header", ["text,label\n", "Meinung,Urteil\n", ""])
def test_forty_labels_in_five_thousand_rows(write, caplog, header):
    labels = {row: ["spam", "ham"][row // 100 % 2] for row in range(1000, 5000, 100)}
    rows = "".join(f"This is message {row},{labels.get(row, '')}\n" for row in range(5000))
    assert read_examples(write("a.csv", header + rows)).counts() == {"ham": 20, "spam": 20}
    assert "skipped 4,960 rows with no label" in caplog.text


def test_overspill_is_reported(write, caplog):
    examples = read_examples(write("a.csv", "label,text,,\na,Whole,,\nb,Cut, in two,\n"))
    assert examples.rows == [("Whole",), ("Cut",)]
    assert "1 row (3) put in columns with no name" in caplog.text
