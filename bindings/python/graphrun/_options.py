"""Spells keyword arguments as the library's text of options."""

import os
from collections.abc import Iterator, Mapping

# These take one text with commas. Any other list is an option that is repeated.
_WITH_COMMAS = {"class_weights", "classes", "devices", "image_mean", "image_std"}


def _spelled(value: object) -> str:
    if isinstance(value, os.PathLike | bytes):
        return os.fsdecode(value)
    return str(int(value)) if isinstance(value, bool) else str(value)


def _words(name: str, value: object) -> Iterator[str]:
    # As of a NumPy number, or of a tensor of class weights.
    value = value.tolist() if hasattr(value, "tolist") else value
    value = sorted(value) if isinstance(value, set | frozenset) else value
    texts = [_spelled(one) for one in (value if isinstance(value, list | tuple) else [value])]
    if name in _WITH_COMMAS and not any("=" in text for text in texts):
        texts = [",".join(texts)]
    for text in texts:
        yield "{}='{}'".format(name, text.replace("'", "''"))


def option_text(options: Mapping[str, object]) -> bytes:
    given = ((name, value) for name, value in options.items() if value is not None)
    return os.fsencode(" ".join(word for name, value in given for word in _words(name, value)))
