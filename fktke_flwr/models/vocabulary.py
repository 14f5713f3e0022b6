"""A tokenizer's whole words, and the texts that are made of them where no public text exists.

Anybody can make those texts, and no private text shapes them.
"""

import random
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from itertools import cycle, islice, permutations

from filelock import FileLock

from fktke_flwr.data.labels import spoken_names
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import cache_folder, digest, read_json, write_json
from fktke_flwr.models.checkpoints import Checkpoint

_VERSION = 1
_MOST_WORDS, _FEWEST_WORDS = 20_000, 20
_COMMONEST, _COMMON = 300, 4_000
_PROBES_PER_COORDINATE = 1.5  # With fewer, a byte's rounding grows as a centre is decoded.
_LONGEST_NAME = 100
_FEWEST_REFERENCE_TEXTS = 50
_STAND_INS = 320
_WORDS_IN_A_STAND_IN = range(4, 28)


def probe_texts(encoder: Checkpoint) -> list[str]:
    """Return the probes: common words from all over the encoder's vocabulary, or pairs of them."""
    words, config = whole_words(encoder), encoder.json("config.json")
    if len(words) < _FEWEST_WORDS:
        raise FktkeError(
            f"the encoder {encoder.source} has {len(words):,} whole words in its vocabulary, and"
            f" probes need {_FEWEST_WORDS:,}; choose another encoder, or a public set with"
            " probe_centres=0"
        )
    # Some architectures have a name of their own for the width, and 768 is the usual one.
    widths = (config.get(key) for key in ("hidden_size", "dim", "n_embd", "d_model", "emb_dim"))
    count = round(_PROBES_PER_COORDINATE * next(filter(None, widths), 768))
    texts = words[:_COMMON] + [
        " ".join(two) for two in islice(permutations(words, 2), max(0, count - len(words)))
    ]
    return texts[:: max(1, len(texts) // count)][:count]


def reference_texts(public: list[str], model: Checkpoint, labels: Mapping[str, str]) -> list[str]:
    """Return the texts on which a model is standardised and its editor trained.

    Those are the public texts. If there are too few, strings of words as long as sentences join.
    """
    if len(public) >= _FEWEST_REFERENCE_TEXTS:
        return public
    names, draw = short_names(labels), seeded_draw()
    words = whole_words(model) or names
    pools = words[:_COMMONEST], words[:_COMMON], words[:_COMMONEST]
    return public + [
        " ".join([name, *map(draw, islice(cycle(pools), length))])
        for name, length, _ in zip(cycle(names), cycle(_WORDS_IN_A_STAND_IN), range(_STAND_INS))
    ]


def whole_words(model: Checkpoint) -> list[str]:
    """Return the words that are one token, commonest first.

    They are cached, since loading a tokenizer takes seconds and the server needs nothing else.
    """
    path = cache_folder() / f"{digest('words', _VERSION, model.version)}.json"
    with FileLock(path.with_suffix(".lock")):
        with suppress(FktkeError):  # A missing or damaged entry is made anew.
            return list(read_json(path, _VERSION)["words"])
        words = _read_words(model)
        write_json(path, {"version": _VERSION, "words": words})
        return words


def _read_words(model: Checkpoint) -> list[str]:
    import transformers

    tokenizer = model.load(transformers.AutoTokenizer)
    ids = sorted(tokenizer.get_vocab().values())  # Vocabularies list the common tokens first.
    spelt = ((at, str(tokenizer.decode([at])).strip()) for at in ids)
    words = (
        word
        for at, word in spelt
        if len(word) > 1 and word.isalpha() and word == word.lower()
        if tokenizer.encode(f" {word}", add_special_tokens=False) == [at]
    )
    return list(islice(words, _MOST_WORDS))


def short_names(labels: Mapping[str, str]) -> list[str]:
    """Return the start of each label's description, or else its name."""
    return [name[:_LONGEST_NAME] for name in spoken_names(labels)]


def seeded_draw() -> Callable[[Sequence[str]], str]:
    """Return a draw of one word, by `random()`, which alone is the same in every Python."""
    generator = random.Random(0)
    return lambda words: words[int(generator.random() * len(words))]
