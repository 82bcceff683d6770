"""Published models with a real batch each, as someone who fine-tunes them would set them up."""

import gzip
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
import transformers as hf
from torch import nn

FASHION = Path("/usr/share/datasets/fashion-mnist")
TEXT = Path("/usr/share/common-licenses/GPL-3")
BATCHES = 4


@dataclass
class Task:
    model: nn.Module
    inputs: dict[str, torch.Tensor]
    labels: torch.Tensor
    batch: int


class Logits(nn.Module):
    """Takes the inputs by position and returns the logits alone, which is what ONNX export wants."""

    def __init__(self, net: nn.Module, names: list[str]) -> None:
        super().__init__()
        self.net, self.names = net, names

    def forward(self, *inputs: torch.Tensor) -> torch.Tensor:
        return self.net(**dict(zip(self.names, inputs))).logits


def task(net: nn.Module, inputs: dict[str, torch.Tensor], labels: torch.Tensor) -> Task:
    net.config.use_cache = False
    return Task(Logits(net, list(inputs)).train(), inputs, labels, len(labels) // BATCHES)


def tokens(name: str, rows: int, length: int) -> torch.Tensor:
    ids = hf.AutoTokenizer.from_pretrained(name)(TEXT.read_text() * 3, verbose=False)["input_ids"]
    return torch.tensor(ids[: rows * length]).view(rows, length)


def photos(rows: int) -> tuple[torch.Tensor, torch.Tensor]:
    pixels = np.frombuffer(
        gzip.open(FASHION / "t10k-images-idx3-ubyte.gz").read(), np.uint8, rows * 784, 16
    )
    labels = np.frombuffer(
        gzip.open(FASHION / "t10k-labels-idx1-ubyte.gz").read(), np.uint8, rows, 8
    )
    small = torch.tensor(pixels).view(rows, 1, 28, 28).float().div(255).sub(0.45).div(0.225)
    return nn.functional.interpolate(small, 224, mode="bilinear").repeat(1, 3, 1, 1), torch.tensor(
        labels
    ).long()


def language_model(name: str, batch: int, length: int) -> Task:
    ids = tokens(name, batch * BATCHES, length + 1)
    net = hf.AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    return task(net, {"input_ids": ids[:, :-1].contiguous()}, ids[:, 1:].contiguous())


def text_classifier(name: str, batch: int, length: int) -> Task:
    ids = tokens(name, batch * BATCHES, length)
    mask = (torch.arange(length) < torch.randint(length // 2, length + 1, (len(ids), 1))).long()
    net = hf.AutoModelForSequenceClassification.from_pretrained(name, num_labels=2)
    return task(net, {"input_ids": ids * mask, "attention_mask": mask}, ids[:, 0] % 2)


def image_classifier(name: str, batch: int) -> Task:
    pixels, labels = photos(batch * BATCHES)
    net = hf.AutoModelForImageClassification.from_pretrained(
        name, num_labels=10, ignore_mismatched_sizes=True
    )
    return task(net, {"pixel_values": pixels}, labels)


def translator(name: str, batch: int, length: int) -> Task:
    ids = tokens(name, batch * BATCHES, 2 * length + 1)
    inputs = {"input_ids": ids[:, :length], "decoder_input_ids": ids[:, length:-1]}
    net = hf.AutoModelForSeq2SeqLM.from_pretrained(name, dtype=torch.float32)
    return task(
        net, {key: x.contiguous() for key, x in inputs.items()}, ids[:, length + 1 :].contiguous()
    )


TASKS: dict[str, Callable[[], Task]] = {
    "gpt": lambda: language_model("distilbert/distilgpt2", 2, 512),
    "gpt2": lambda: language_model("openai-community/gpt2", 4, 32),
    "bert": lambda: text_classifier("sentence-transformers/all-MiniLM-L6-v2", 16, 128),
    "resnet": lambda: image_classifier("microsoft/resnet-50", 8),
    "t5": lambda: translator("google-t5/t5-small", 4, 128),
    "vit": lambda: image_classifier("google/vit-base-patch16-224", 4),
}
