"""A frozen transformer as a function from word embeddings to one row of features."""

import threading
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from fktke_flwr.errors import FktkeError
from fktke_flwr.files import digest
from fktke_flwr.models.checkpoints import Checkpoint
from fktke_flwr.models.hardware import Hardware
from fktke_flwr.records import tensor_digest

_MOST_TOKENS = 256
_TOKENS_PER_BATCH = {"cpu": 1024, "cuda": 16_384}


class Backbone:
    """A text's features are its mean hidden state, then the logits of a brought classifier."""

    def __init__(self, checkpoint: Checkpoint, hardware: Hardware, *, brought: bool = False):
        self.checkpoint, self.hardware, self.brought = checkpoint, hardware, brought
        self.model, self._tokenizer = _load(checkpoint, brought)
        self.width: int = self.model.config.hidden_size
        self.word_width: int = self.model.get_input_embeddings().weight.shape[1]
        self._positions = _position_limit(self.model, self._tokenizer)
        # A brought classifier reads as far as it always did, or its answers would change.
        self._most_tokens = self._positions if brought else min(self._positions, _MOST_TOKENS)
        self._tokenizing = threading.Lock()  # The tokenizer keeps its truncation as state.

        self.identity = _identity(self.model, self._tokenizer, brought)
        self.cache_key = digest(
            self.identity,
            self.model.config.to_json_string(),
            self._tokenizer.backend_tokenizer.to_str(),
            (self._most_tokens, hardware.device, hardware.bfloat16, torch.__version__),
        )
        self.model.to(hardware.device).requires_grad_(False).eval()

    def tokenize(self, texts: Sequence[str], spare_positions: int = 0) -> list[list[int]]:
        """Return token ids, cut so that `spare_positions` are left for a prompt."""
        if not texts:
            return []
        most = min(self._most_tokens, self._positions - spare_positions)
        with self._tokenizing:
            encoded = self._tokenizer(list(texts), truncation=True, max_length=most)
        # A decoder's tokenizer adds no special token, and can leave nothing to pool.
        return [ids or [self._tokenizer.eos_token_id or 0] for ids in encoded["input_ids"]]

    def word_embeddings(self, tokens: Sequence[list[int]]) -> list[Tensor]:
        """Return one [tokens, word width] matrix for each text."""
        ids = torch.tensor([at for text in tokens for at in text], device=self.hardware.device)
        return list(self.model.get_input_embeddings()(ids).split([len(text) for text in tokens]))

    def forward(self, sequences: list[Tensor]) -> Tensor:
        """Return the features of one batch of embedded sequences, on the CPU."""
        # Padding goes on the right, where it shifts no position and a decoder never sees it.
        padded = pad_sequence(sequences, batch_first=True)
        lengths = torch.tensor([len(sequence) for sequence in sequences], device=padded.device)
        mask = torch.arange(padded.shape[1], device=padded.device) < lengths[:, None]
        with self.hardware.autocast():
            hidden, logits = self._run({"inputs_embeds": padded, "attention_mask": mask.long()})
        pooled = (hidden.float() * mask[..., None]).sum(dim=1) / lengths[:, None]
        return torch.cat([pooled, logits.float()], dim=1).cpu()

    def features(self, texts: Sequence[str]) -> Tensor:
        """Return the features of texts as they are, with no prompt."""
        tokens = self.tokenize(texts)
        return self.in_batches(
            [len(text) for text in tokens],
            lambda rows: self.word_embeddings([tokens[row] for row in rows]),
        )

    def in_batches(
        self, lengths: Sequence[int], embed: Callable[[list[int]], list[Tensor]]
    ) -> Tensor:
        """Run sequences in batches of like length, and return their features in the given order."""
        batches = list(_by_length(lengths, _TOKENS_PER_BATCH[self.hardware.device]))
        run = torch.no_grad()(lambda rows: self.forward(embed(rows)))
        features = torch.cat(self.hardware.map(run, batches))
        return features[torch.tensor([row for rows in batches for row in rows]).argsort()]

    def save(self, folder: Path) -> None:
        """Write the model and its tokenizer as a checkpoint."""
        self.model.save_pretrained(folder)
        self._tokenizer.save_pretrained(folder)

    def _run(self, inputs: dict[str, Tensor]) -> tuple[Tensor, Tensor]:
        """Return the last hidden states, and the logits: none unless the model was brought."""
        if self.brought and not hasattr(self.model, "score"):
            output = self.model(**inputs, output_hidden_states=True)
            return output.hidden_states[-1], output.logits
        hidden = self.model.base_model(**inputs).last_hidden_state
        if not self.brought:
            return hidden, hidden[:, 0, :0]
        # Given embeddings and no ids, a decoder's own classifier would pool the padding.
        last = inputs["attention_mask"].sum(dim=1) - 1
        return hidden, self.model.score(hidden[torch.arange(len(hidden)), last])


def _load(checkpoint: Checkpoint, brought: bool) -> tuple[Any, Any]:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    kind = transformers.AutoModelForSequenceClassification if brought else transformers.AutoModel
    source = checkpoint.source
    where: dict[str, Any] = {"revision": checkpoint.revision, "trust_remote_code": False}
    try:
        model, loading = kind.from_pretrained(
            source, use_safetensors=True, dtype=torch.float32, output_loading_info=True, **where
        )
        tokenizer = transformers.AutoTokenizer.from_pretrained(source, **where)
    except Exception as error:  # The hub, safetensors and each architecture raise their own kinds.
        raise FktkeError(f"cannot load the model {source}: {error}") from error
    if missing := sorted(key for key in loading["missing_keys"] if _is_used(key, brought)):
        expected = "a fine-tuned classifier" if brought else "a whole model"
        raise FktkeError(f"{source} is not {expected}: it has no weights for {missing[0]}")
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise FktkeError(f"{source} has no tokenizer; save the model's tokenizer in its folder")
    model.config.use_cache = False
    return model, tokenizer


def _is_used(weight_name: str, brought: bool) -> bool:
    """Mean pooling bypasses the pooler, which many checkpoints leave to random initialisation."""
    return brought or not weight_name.startswith("pooler.")


def _identity(model: Any, tokenizer: Any, brought: bool) -> str:
    """Fingerprint weights and vocabulary, but no names: those change with library versions."""
    weights = [tensor_digest(w) for name, w in model.named_parameters() if _is_used(name, brought)]
    return digest(sorted(weights), tokenizer.get_vocab())


def _position_limit(model: Any, tokenizer: Any) -> int:
    positions = getattr(model.config, "max_position_embeddings", None) or _MOST_TOKENS
    table = getattr(getattr(model.base_model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    unusable = 0 if padding is None else padding + 1  # RoBERTa counts on from its padding index.
    return int(min(positions - unusable, tokenizer.model_max_length))


def _by_length(lengths: Sequence[int], most_tokens: int) -> Iterator[list[int]]:
    batch: list[int] = []
    for row in sorted(range(len(lengths)), key=lengths.__getitem__):
        if batch and (len(batch) + 1) * lengths[row] > most_tokens:
            yield batch
            batch = []
        batch.append(row)
    yield batch
