"""A frozen transformer that turns texts into features, and how a client's folder refers to it."""

import copy
import shutil
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, replace
from functools import lru_cache, partial
from pathlib import Path
from typing import Any

import torch
import transformers
from tokenizers import Tokenizer
from torch import Tensor

from fktke_flwr.cache import Entry, cached_together
from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest
from fktke_flwr.models.checkpoints import Checkpoint, find_checkpoint, is_empty_tokenizer
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.models.recipes import pool
from fktke_flwr.models.tokens import Tokens, fixed_shapes, mean_over_windows
from fktke_flwr.tensor_files import tensor_digest
from fktke_flwr.texts.languages import has_words
from fktke_flwr.texts.passages import Reading, in_groups
from fktke_flwr.texts.windows import Windows

_MOST_TOKENS = 256
_MOST_TOKENS_OF_ANY = 8192  # For a model that states no limit.
_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 65_536}
_TEXTS_PER_ENTRY = 1024
_TEXTS_AT_ONCE = 16_384


class Backbone:
    """A text's features are its mean hidden state, then the logits of a brought classifier.

    A text that is longer than the model's window gets the mean over its windows.
    """

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, *, brought: bool = False):
        self.checkpoint, self.hardware, self.brought = checkpoint, hardware, brought
        self.model, self._tokenizer = _load(checkpoint, brought)
        self.word_width: int = self.model.get_input_embeddings().weight.shape[1]
        self._positions = _position_limit(self.model, self._tokenizer, _MOST_TOKENS_OF_ANY)
        # A brought classifier's window is as wide as it always was, or its answers would change.
        self._widest = self._positions if brought else min(self._positions, _MOST_TOKENS)
        self.reading = Reading()
        # This call also clears any truncation and padding that the tokenizer was saved with.
        is_special = self._tokenizer("a", return_special_tokens_mask=True)["special_tokens_mask"]
        self._marks = (
            (is_special.index(0), is_special[::-1].index(0)) if 0 in is_special else (0, 0)
        )
        self._backend: Tokenizer | None = getattr(self._tokenizer, "backend_tokenizer", None)
        self._known_ids: dict[str, list[int]] | None = None

        self.identity = _identity(self.model, self._tokenizer, brought)
        self._model_key = digest(
            self.identity,
            self.model.config.to_json_string(),
            self._backend.to_str() if self._backend else "",
            (self.window, hardware.device, hardware.bfloat16, torch.__version__),
        )
        self.model.to(hardware.device).requires_grad_(False).eval()
        # Measured, since a config may name the width elsewhere, or leave out a last projection.
        words = torch.zeros(1, 8, self.word_width, device=hardware.device)
        mask = torch.ones(1, 8, dtype=torch.long, device=hardware.device)
        states, _ = self._run({"inputs_embeds": words, "attention_mask": mask})
        self._state_width: int = states.shape[2]

    @property
    def window(self) -> int:
        """The most tokens that the model reads at once."""
        return min(self._positions, self.reading.window) or self._widest

    @property
    def windows(self) -> Windows:
        """What cuts a text's tokens into windows."""
        return Windows(self.window, *self._marks)

    @property
    def width(self) -> int:
        """The width of the features, without a brought classifier's logits."""
        return self._state_width * len(self.reading.pooling)

    @property
    def first_window(self) -> int:
        """How many tokens a client of format version 1 reads."""
        return min(self.window, _position_limit(self.model, self._tokenizer, _MOST_TOKENS))

    @property
    def cache_key(self) -> str:
        """A digest of all that decides a text's features."""
        return digest(self._model_key, asdict(self.reading))

    def with_reading(self, reading: Reading) -> "Backbone":
        """Return the same model, reading texts in another way."""
        other = copy.copy(self)
        other.reading = reading
        return other

    def on(self, hardware: Hardware) -> "Backbone":
        """Return the same model in another precision. Its features must stay out of the cache."""
        other = copy.copy(self)
        other.hardware = hardware
        return other

    def remembering(self) -> "Backbone":
        """Return the same model for one piece of work, in which no text is tokenised twice."""
        other = copy.copy(self)
        other._known_ids = {}
        return other

    def tokenize(self, texts: Sequence[str], spare_positions: int = 0, most: int = 0) -> Tokens:
        """Return the ids of each text's start, with `spare_positions` left for a prompt."""
        most = min(filter(None, (most, self.reading.max_tokens, self.window)))
        most = max(3, min(most, self._positions - spare_positions))
        start = self.windows.start
        return self._padded([start(ids, most) for ids in self._ids(texts)])

    def windows_of(self, texts: Sequence[str]) -> list[list[list[int]]]:
        """Return the ids of each text's windows."""
        most, windows = self.reading.max_tokens, self.windows
        return [windows.of(ids, most) for ids in self._ids(texts)]

    def forward(self, tokens: Tokens, prompts: Tensor | None = None) -> Tensor:
        """Return the features of one batch, each text behind its prompt (equation 6)."""
        words = self.model.get_input_embeddings()(tokens.ids)
        lengths = tokens.lengths.to(words.device, non_blocking=True)
        if prompts is not None:
            words, lengths = torch.cat([prompts, words], dim=1), lengths + prompts.shape[1]
        # Padding is on the right, where it shifts no position and a decoder never sees it.
        mask = torch.arange(words.shape[1], device=words.device) < lengths[:, None]
        with self.hardware.autocast():
            hidden, logits = self._run({"inputs_embeds": words, "attention_mask": mask.long()})
        pooled = [pool(hidden.float(), mask, mode) for mode in self.reading.pooling]
        return torch.cat([*pooled, logits.float()], dim=1)

    def own_logits(self, texts: Sequence[str]) -> Tensor:
        """Return what a brought classifier gives for each text, when transformers alone runs it."""
        tokenizer = copy.deepcopy(self._tokenizer)  # It would keep the truncation as state.
        inputs = [
            tokenizer(text, truncation=True, max_length=self.window, return_tensors="pt")
            for text in texts
        ]
        return torch.cat([self.model(**one).logits for one in inputs])

    def run(self, texts: Sequence[str]) -> Tensor:
        """Return the texts' features on the device."""
        return torch.cat([self._pooled(group) for group in in_groups(texts, len, _TEXTS_AT_ONCE)])

    def run_prompted(self, texts: Sequence[str], prompts: Tensor, text_tokens: int) -> Tensor:
        """Return the features of each prompt before so many of its text's tokens, or a window."""
        return self._in_batches(self.tokenize(texts, prompts.shape[1], text_tokens), prompts)

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the features of texts as they are, on the CPU."""
        return self.run(texts).cpu()

    def can_read(self, text: str) -> bool:
        """Tell whether the vocabulary has any word of the text."""
        bare = self.with_reading(replace(self.reading, prefix=""))
        words = self._tokenizer.decode(bare._ids([text])[0], skip_special_tokens=True)
        return has_words(words)

    def standalone_tokenizer(self) -> Tokenizer | None:
        """Return a copy of the tokenizer that needs no transformers, if it has such a form."""
        return self._backend and Tokenizer.from_str(self._backend.to_str())

    @torch.no_grad()
    def independent_features(self, texts: Sequence[str]) -> Tensor:
        """Return features on the CPU, of which no digit depends on another text."""
        if self.hardware.device == "cpu":
            return torch.cat(self.hardware.map(lambda text: self.features([text]), texts))
        by_text = self.windows_of(texts)
        tokens = self._padded([one for windows in by_text for one in windows])
        batches = list(fixed_shapes(tokens, self.window))
        features = torch.cat([self.forward(batch)[: len(rows)] for rows, batch in batches]).cpu()
        return mean_over_windows(
            features[torch.cat([rows for rows, _ in batches]).argsort()], by_text
        )

    def save(self, folder: Path) -> None:
        """Write the model and its tokenizer as a checkpoint."""
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _ids(self, texts: Sequence[str]) -> list[list[int]]:
        known = {} if self._known_ids is None else self._known_ids
        if new := [text for text in texts if text not in known]:
            read = list(map(self.reading.as_read, new))
            if self._backend:  # Several times as fast as through transformers.
                found = [one.ids for one in self._backend.encode_batch_fast(read)]
            else:
                found = self._tokenizer(read)["input_ids"]
            known.update(zip(new, found, strict=True))
        return list(map(known.__getitem__, texts))

    def _padded(self, ids: Sequence[list[int]]) -> Tokens:
        return Tokens.of(ids, self.hardware.device, self._tokenizer.eos_token_id or 0)

    def _pooled(self, texts: Sequence[str]) -> Tensor:
        by_text = self.windows_of(texts)
        features = self._in_batches(self._padded([one for windows in by_text for one in windows]))
        return mean_over_windows(features, by_text)

    def _in_batches(self, tokens: Tokens, prompts: Tensor | None = None) -> Tensor:
        """Return the features of windows, which run in batches of like length."""
        spare, device = 0 if prompts is None else prompts.shape[1], self.hardware.device
        batches = list(tokens.batches(_TOKENS_PER_BATCH[device], spare))

        @torch.no_grad()
        def run_batch(rows: Tensor) -> Tensor:
            on_device = rows.to(device, non_blocking=True)
            chosen = None if prompts is None else prompts.index_select(0, on_device)
            try:
                return self.forward(tokens[rows], chosen)
            except torch.OutOfMemoryError:
                if len(rows) == 1:
                    raise
            return torch.cat([run_batch(half) for half in rows.chunk(2)])

        features = torch.cat(self.hardware.map(run_batch, batches))
        return features.index_select(0, torch.cat(batches).argsort().to(device, non_blocking=True))

    def _run(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the last hidden states, and the logits: none unless the model was brought."""
        if self.brought and not hasattr(self.model, "score"):
            output = self.model(**inputs, output_hidden_states=True)
            return output.hidden_states[-1], output.logits
        hidden = self.model.base_model(**inputs).last_hidden_state
        if not self.brought:
            return hidden, hidden[:, 0, :0]
        # Given embeddings and no ids, a decoder's own classifier would read the padding.
        last = inputs["attention_mask"].sum(dim=1) - 1
        return hidden, self.model.score(
            hidden[torch.arange(last.shape[0], device=last.device), last]
        )


FeatureSource = Callable[[Backbone, Sequence[str]], Tensor]


def shared_backbone(
    checkpoint: Checkpoint, hardware: Hardware, *, brought: bool = False
) -> Backbone:
    """Return a backbone that nobody may train. Clients in one process share those from the hub."""
    return (_from_hub if checkpoint.revision else Backbone)(checkpoint, hardware, brought=brought)


def cached_features(backbone: Backbone, texts: Sequence[str]) -> Tensor:
    """Return `backbone.features(texts)`, computed once for all clients and runs."""

    def compute(chunk: Sequence[str]) -> Entry:
        return {"features": backbone.features(chunk)}

    if not texts:
        return backbone.features([""])[:0]
    chunks = [texts[at : at + _TEXTS_PER_ENTRY] for at in range(0, len(texts), _TEXTS_PER_ENTRY)]
    keys = [digest("features", backbone.cache_key, chunk) for chunk in chunks]
    jobs = {key: (partial(compute, chunk), chunk) for key, chunk in zip(keys, chunks, strict=True)}
    entries = cached_together(jobs, "embedding texts: block")
    return torch.cat([entries[key]["features"] for key in keys])


def keep_backbone(model: Backbone, folder: Path) -> Backbone:
    """Copy a model that the hub cannot give back into `folder`, and return the copy."""
    shutil.rmtree(folder, ignore_errors=True)
    model.save(folder)
    kept = Backbone(find_checkpoint(str(folder)), model.hardware, brought=model.brought)
    return kept.with_reading(model.reading)


def describe_backbone(model: Backbone, folder: Path) -> dict[str, Any]:
    """Return what finds a model again, which is on the hub or inside `folder`."""
    source, revision = model.checkpoint.source, model.checkpoint.revision
    return {
        "source": source if revision else Path(source).relative_to(folder).as_posix(),
        "revision": revision,
        "brought": model.brought,
        "identity": model.identity,
        "reading": asdict(model.reading),
    }


def open_backbone(described: Mapping[str, Any], folder: Path, hardware: Hardware) -> Backbone:
    """Load the model that was described, and refuse any other in its place."""
    revision = described["revision"]
    source = described["source"] if revision else str(folder / described["source"])
    if not revision and not Path(source).is_dir():
        raise FktkeError(f"{source} is missing; copy the client's whole folder")
    checkpoint = find_checkpoint(source, revision)
    model = shared_backbone(checkpoint, hardware, brought=described["brought"])
    if model.identity != described["identity"]:
        raise FktkeError(
            f"{source} is the wrong base model: its weights or vocabulary are not those that"
            f" the client in {folder} was trained with"
        )
    return model.with_reading(
        Reading.stored(described.get("reading", {"max_tokens": model.first_window}))
    )


_from_hub = lru_cache(maxsize=2)(Backbone)  # A task model and an encoder. A commit never changes.


def _load(checkpoint: Checkpoint, brought: bool) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForSequenceClassification if brought else transformers.AutoModel
    source = checkpoint.source
    how = {"use_safetensors": True, "use_kernels": False}  # Kernels would come from the hub.
    model, loading = checkpoint.load(kind, dtype=torch.float32, output_loading_info=True, **how)
    tokenizer = checkpoint.load(transformers.AutoTokenizer)
    if missing := sorted(key for key in loading["missing_keys"] if _is_used(key, brought)):
        expected = "a fine-tuned classifier" if brought else "a whole model"
        raise FktkeError(f"{source} is not {expected}: the model has no weights for {missing[0]}")
    if is_empty_tokenizer(tokenizer):
        raise FktkeError(f"{source} has no tokenizer; save the model's tokenizer in its folder")
    model.config.use_cache = False
    return model, tokenizer


def _is_used(weight_name: str, brought: bool) -> bool:
    """The mean hidden state bypasses the pooler, which many checkpoints leave random."""
    return brought or not weight_name.startswith("pooler.")


def _identity(model: Any, tokenizer: Any, brought: bool) -> str:
    """Fingerprint weights and vocabulary, but no names: those change with library versions."""
    weights = [tensor_digest(w) for name, w in model.named_parameters() if _is_used(name, brought)]
    return digest(sorted(weights), tokenizer.get_vocab())


def _position_limit(model: Any, tokenizer: Any, otherwise: int) -> int:
    stated = getattr(model.config.get_text_config(), "max_position_embeddings", None) or 0
    positions = stated if stated > 0 else otherwise
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    unusable = 0 if padding is None else padding + 1  # RoBERTa counts on from its padding index.
    return int(min(positions - unusable, tokenizer.model_max_length))
