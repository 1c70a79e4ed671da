"""Tiny models and a toy task, built on the spot."""

import json
import random
import string
from pathlib import Path

GOOD = ["good", "great", "fine", "lovely"]
BAD = ["bad", "awful", "dull", "poor"]
FILLER = ["the", "film", "plot", "cast", "music", "story", "is", "very", "rather", "quite", "a", "and"]
WORDS = [*GOOD, *BAD, *FILLER, "It", "was", "This", "Yes", "No", "positive", "negative"]
TEMPLATE = "{text}. It was {mask}."
VERBALIZER = {"negative": "bad", "positive": "good"}
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
REAL_HEADS = {"hidden_size": 128, "num_attention_heads": 2}
"""Changes to SHAPE that give a head the 64 dimensions that it has in real models."""


def reviews(count, seed=0):
    """Texts that one word gives away, and their labels."""
    rng = random.Random(seed)
    labels = ["positive", "negative"] * (count // 2)
    texts = []
    for label in labels:
        words = [*rng.choices(FILLER, k=rng.randint(2, 7)), rng.choice(GOOD if label == "positive" else BAD)]
        texts.append(" ".join(rng.sample(words, len(words))))
    return texts, labels


def byte_tokenizer():
    """RoBERTa's kind, in which each of WORDS is one token after a space."""
    from tokenizers.pre_tokenizers import ByteLevel
    from transformers import RobertaTokenizer

    tokens = ["<s>", "<pad>", "</s>", "<unk>", "<mask>", *sorted(ByteLevel.alphabet())]
    spaced = ["\u0120" + word for word in WORDS]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in spaced for end in range(1, len(word))))
    vocabulary = {token: i for i, token in enumerate(tokens + [left + right for left, right in merges])}
    return RobertaTokenizer(vocab=vocabulary, merges=merges)


def wordpiece_tokenizer():
    from transformers import BertTokenizer

    letters = string.ascii_lowercase + string.digits
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *string.punctuation]
    tokens += [f"##{letter}" for letter in letters] + [word.lower() for word in WORDS]
    return BertTokenizer(vocab={token: i for i, token in enumerate(dict.fromkeys(tokens))})


def sentencepiece_tokenizer():
    """XLM-R's kind, which starts every string with a space and has its special tokens as plain pieces."""
    from transformers import XLMRobertaTokenizer

    pieces = [(token, 0.0) for token in ["<s>", "<pad>", "</s>", "<unk>"]]
    pieces += [("\u2581" + word, -2.0) for word in WORDS]
    pieces += [(letter, -6.0) for letter in "\u2581体育制" + string.ascii_letters + string.punctuation]
    return XLMRobertaTokenizer(vocab=[*pieces, ("<mask>", 0.0)])


def build_model(kind, tokenizer, head="MaskedLM", **changes):
    import torch
    import transformers

    shape = SHAPE | {"max_position_embeddings": 130, "initializer_range": 0.1}
    if kind == "distilbert":
        shape["hidden_dim"] = shape.pop("intermediate_size")
    if kind == "deberta-v2":  # As the v3 models are, with few buckets so that short texts share some.
        shape |= {"relative_attention": True, "share_att_key": True, "position_biased_input": False}
        shape |= {"pos_att_type": ["p2c", "c2p"], "norm_rel_ebd": "layer_norm", "position_buckets": 8}
        shape |= {"pooler_hidden_size": shape["hidden_size"]}
    ids = {f"{name}_token_id": getattr(tokenizer, f"{name}_token_id") for name in ("pad", "cls", "sep")}
    ids |= {"bos_token_id": tokenizer.cls_token_id, "eos_token_id": tokenizer.sep_token_id}
    config = transformers.AutoConfig.for_model(kind, **{"vocab_size": len(tokenizer)} | ids | shape | changes)
    with torch.random.fork_rng(), torch.no_grad():
        torch.manual_seed(0)
        model = getattr(transformers, f"AutoModelFor{head}").from_config(config).eval()
        for name, parameter in model.named_parameters():
            if name.endswith("bias"):  # They start at zero, where leaving one out would not show.
                parameter.normal_(std=0.1)
    return model


def save_model(folder, kind="roberta", **changes):
    tokenizer = wordpiece_tokenizer() if kind in ("bert", "distilbert") else byte_tokenizer()
    build_model(kind, tokenizer, **changes).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


CHAT_TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)


def save_decoder(folder, kind="llama", chat=True, dtype="float32", **changes):
    """A decoder with a tokenizer of GPT-2's kind, in which each of WORDS is one token after a space."""
    import torch
    import transformers

    state = json.loads(byte_tokenizer().backend_tokenizer.to_str())["model"]
    tokenizer = transformers.GPT2Tokenizer(
        vocab=state["vocab"],
        merges=list(map(tuple, state["merges"])),
        eos_token="<|end|>",
        extra_special_tokens=["<|start|>"],
        chat_template=CHAT_TEMPLATE if chat else None,
    )
    shape = SHAPE | {"num_key_value_heads": 2, "max_position_embeddings": 2048, "initializer_range": 0.1}
    ids = {f"{name}_token_id": tokenizer.eos_token_id for name in ("pad", "bos", "eos")}
    config = transformers.AutoConfig.for_model(kind, **{"vocab_size": len(tokenizer)} | ids | shape | changes)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        # Drawn in fp32, since a seed's draws in bf16 depend on the release of torch.
        transformers.AutoModelForCausalLM.from_config(config).to(getattr(torch, dtype)).save_pretrained(
            folder
        )
    tokenizer.save_pretrained(folder)
    return str(folder)


def log_probabilities(folder, prompts, answers):
    """Each answer's, after each prompt, from plain Transformers in fp32 on the two strings joined."""
    import torch
    from transformers import AutoModelForCausalLM, AutoTokenizer

    tokenizer = AutoTokenizer.from_pretrained(folder)
    model = AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)

    @torch.no_grad()
    def score(prompt, answer):
        start, ids = (
            len(tokenizer(prompt).input_ids),
            tokenizer(prompt + answer, return_tensors="pt").input_ids,
        )
        return (
            model(ids).logits[0, start - 1 : -1].log_softmax(1).gather(1, ids[0, start:, None]).sum().item()
        )

    return [[score(prompt, answer) for answer in answers] for prompt in prompts]


def cloze_prompt(backbone, tokens):
    """The toy template, with label words given as token ids."""
    from clozekit.parts import ClozePrompt
    from clozekit.templates.pattern import Pattern
    from clozekit.templates.verbalizer import Verbalizer

    pattern = Pattern(backbone.tokenizer, ["text"], 64, TEMPLATE)
    return ClozePrompt(backbone, pattern, Verbalizer.from_tokens(range(len(tokens)), tokens, pattern))


def saved_settings(estimator):
    """Its settings as a saved model keeps them: without the folders of these models."""
    from clozekit.models.hub import LOCAL_PATH

    settings = estimator.get_params().items()
    return {name: LOCAL_PATH if Path(str(value)).is_absolute() else value for name, value in settings}


def files_that_hold(path, folder):
    """The files under `folder` that hold the last part of `path`."""
    files = [file for file in Path(folder).rglob("*") if file.is_file()]
    return [file for file in files if Path(path).name.encode() in file.read_bytes()]


def labelled(estimator, texts, labels):
    """Rows as a fitted estimator's prompt trains on them."""
    task = estimator.check_input(texts, labels)
    return task.labelled(task.examples, estimator.network_.pattern)
