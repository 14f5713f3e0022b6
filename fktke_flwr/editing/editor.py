"""The editor's three networks, which make keys, search vectors and prompts."""

import torch
from torch import Tensor, nn
from torch.nn.functional import normalize, pad

TEXT_TOKENS = 16
"""The memory has read all of a text, so more of it behind the prompt would only cost time."""

_HIDDEN = 256
_CODE_SHARE = 0.2  # Small, so that a key's similarity to a search vector is about the text.
_PROMPT_SCALE = 0.1  # About the size of a word embedding's entries.
_OFFSET_SPREAD = 0.3


class Editor(nn.Module):
    """The editor maps a trace to a key, a text to a search vector, and a key to a prompt.

    Each network is a linear map that already does roughly the right thing, plus a perceptron
    that starts at zero. That is why a few dozen steps of training are enough.
    """

    codes: Tensor

    def __init__(
        self,
        codes: Tensor,
        *,
        text_width: int,
        word_width: int,
        prompt_tokens: int,
        text_tokens: int = 0,
        seed: int = 0,
    ):
        """A prompt goes before the first `text_tokens` of a text, or with 0 before a window."""
        super().__init__()
        self.text_tokens = text_tokens
        self.register_buffer("codes", codes.clone())
        code_width = codes.shape[1]
        key_width = text_width + code_width
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.key_network = _perceptron(key_width, key_width)
            # This network makes search vectors. Its name stays, since model files store it.
            self.query_network = _perceptron(text_width, key_width)
            prompt_width = prompt_tokens * word_width
            self.prompt_network = (
                _perceptron(key_width, prompt_width) if prompt_width else nn.Identity()
            )
            offsets = _OFFSET_SPREAD * torch.randn(prompt_tokens, word_width)
        copy_the_code = pad(torch.eye(word_width, code_width), (text_width, 0))
        self.prompt_weight = nn.Parameter(copy_the_code.repeat(prompt_tokens, 1))
        self.prompt_offsets = nn.Parameter(offsets)

    @property
    def has_prompts(self) -> bool:
        """Whether the editor makes prompts. Without them, the recalled label is the answer."""
        return len(self.prompt_offsets) > 0

    def keys(self, embeddings: Tensor, labels: Tensor) -> Tensor:
        """Return a unit key for each pair of a text's embedding and a label (equation 1)."""
        knowledge = torch.cat([embeddings, _CODE_SHARE * self.codes[labels]], dim=1)
        return normalize(knowledge + self.key_network(knowledge))

    def search_vectors(self, embeddings: Tensor) -> Tensor:
        """Return a unit search vector for each text's embedding (equation 3)."""
        unlabelled = pad(embeddings, (0, self.codes.shape[1]))
        return normalize(unlabelled + self.query_network(embeddings))

    def prompts(self, keys: Tensor) -> Tensor:
        """Return each key's prompt, [keys, prompt tokens, word width] (equation 2)."""
        code_width = self.codes.shape[1]
        # Bring the code's entries to unit size, and keep the text from drowning them.
        gain = keys.new_ones(keys.shape[1])
        gain[-code_width:] = code_width**0.5 / _CODE_SHARE
        inputs = keys * gain
        tokens = inputs @ self.prompt_weight.T + self.prompt_network(inputs)
        prompts: Tensor = tokens.unflatten(1, self.prompt_offsets.shape) + self.prompt_offsets
        return _PROMPT_SCALE * prompts


def _perceptron(inputs: int, outputs: int) -> nn.Sequential:
    last = nn.Linear(_HIDDEN, outputs, bias=False)
    nn.init.zeros_(last.weight)
    return nn.Sequential(nn.Linear(inputs, _HIDDEN), nn.GELU(), last)
