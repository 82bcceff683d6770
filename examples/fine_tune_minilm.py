#!/usr/bin/env python3
"""Fine-tunes MiniLM to sort texts into classes, and loads the result back into PyTorch.

Usage: fine_tune_minilm.py [TEXTS.csv]
The table has the columns "text" and "label". Without one, it makes up messages to a shop. It needs
graphrun[export] and transformers, and writes minilm.onnx and the folder minilm_tuned/.
"""

import csv
import itertools
import random
import sys

import graphrun
import torch
from torch.utils.data import DataLoader
from transformers import AutoModelForSequenceClassification, AutoTokenizer, BatchEncoding

MODEL = "sentence-transformers/all-MiniLM-L6-v2"

GOODS = ["lamp", "kettle", "winter coat", "bicycle pump", "desk chair", "pair of boots", "tent"]
MESSAGES = {
    "delivery": [
        "Where is the {} that I ordered last week?",
        "The {} has still not arrived.",
        "Can you send the {} to another address?",
        "The courier left my {} with a neighbour, and nobody knows which.",
    ],
    "payment": [
        "I was charged twice for one {}.",
        "Please send me an invoice for the {}.",
        "My card was declined when I tried to buy the {}.",
        "Can I pay for the {} in three instalments?",
    ],
    "fault": [
        "The {} broke on the second day.",
        "There is a crack in my new {}.",
        "A part of the {} was missing from the box.",
        "This {} is nothing like the picture, and it smells of burnt plastic.",
    ],
}


def read_rows() -> list[tuple[str, str]]:
    if len(sys.argv) > 1:
        with open(sys.argv[1], encoding="utf-8-sig", newline="") as table:
            return [(row["text"], row["label"]) for row in csv.DictReader(table)]
    return [
        (message.format(good), label)
        for label, messages in MESSAGES.items()
        for message, good in itertools.product(messages, GOODS)
    ]


def main() -> None:
    torch.manual_seed(0)
    rows = read_rows()
    random.Random(0).shuffle(rows)
    held_out, rows = rows[: len(rows) // 5], rows[len(rows) // 5 :]
    classes = sorted({label for _, label in rows + held_out})
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    model = AutoModelForSequenceClassification.from_pretrained(
        MODEL, id2label=dict(enumerate(classes))
    )

    def tokens(texts: list[str]) -> BatchEncoding:
        return tokenizer(texts, padding=True, truncation=True, return_tensors="pt")

    def collate(some: list[tuple[str, str]]) -> dict[str, torch.Tensor]:
        labels = torch.tensor([classes.index(label) for _, label in some])
        return {**tokens([text for text, _ in some]), "labels": labels}

    graphrun.export(model.train(), tokens([rows[0][0], "Hello."]), "minilm.onnx", free_axes=[1])
    session = graphrun.Session(
        "minilm.onnx", loss="cross-entropy", optimizer="adamw", lr=1e-4, clip_norm=1
    )
    session.fit(
        DataLoader(rows, batch_size=16, shuffle=True, collate_fn=collate),
        DataLoader(held_out, batch_size=64, collate_fn=collate),
        epochs=4,
    )

    session.load_into(model)
    for part in (model, tokenizer):
        part.save_pretrained("minilm_tuned")
    with torch.no_grad():
        for text, label in held_out[:3]:
            guess = classes[model.eval()(**tokens([text])).logits.argmax()]
            print(f"{text!r} is {label!r}, and the model says {guess!r}")


if __name__ == "__main__":
    main()
