"""Teach the editor to steer a frozen task model to any label.

The editor trains on any texts with random targets, so it needs no true label and no peer.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import cross_entropy, mse_loss

from fktke_flwr.cache import Entry, cached, cached_meanwhile
from fktke_flwr.editing.editor import Editor
from fktke_flwr.files import digest
from fktke_flwr.models.backbone import Backbone
from fktke_flwr.models.head import Head
from fktke_flwr.progress import paced
from fktke_flwr.sources import source_digest
from fktke_flwr.tensor_files import tensor_digest

TARGET_SUCCESS = 0.99

_SHARED_STEPS = 36
_STEPS_PER_CHECK = 40
_MOST_SHARED_CHECKS = 4
_MOST_OWN_CHECKS = 10
_TRIALS = 256
_LONG_TRIAL_EVERY = 20
_SAFE_LEAD = 1.0  # In logits. Trials that barely pass would fail on other texts.
_SHARED_LEAD = 2.5  # With room for a client's own classes, which its head favours.
_BATCH = 16
_CHARACTERS_IN_A_BATCH = 4000
_CHARACTERS_IN_A_TOKEN = 8  # More than any ordinary text has.
_LONG_EVERY = 8
_LONG_EVERY_IF_WEAK = 2
_LONG_BATCH = 3
_TEXTS_IN_A_LONG_ONE = 16

_Loss = Callable[[Tensor, Tensor], Tensor]


class EditorTrainer:
    """A trainer of editors for one backbone, on some texts and their embeddings."""

    def __init__(self, backbone: Backbone, texts: Sequence[str], embeddings: Tensor, seed: int):
        self._backbone, self._all_texts, self._seed = backbone, texts, seed
        self._device = backbone.hardware.device
        self._embeddings = embeddings.to(self._device)
        inputs = backbone.cache_key, tensor_digest(self._embeddings), texts, seed
        self._key = digest("editor", source_digest(__name__), *inputs)
        order = torch.randperm(len(texts), generator=torch.Generator().manual_seed(seed))
        shuffled = [texts[row][: _CHARACTERS_IN_A_TOKEN * backbone.window] for row in order]
        held_out = min(_TRIALS, len(texts) // 4)
        self._trial_texts = shuffled[:held_out] or shuffled
        self._texts = sorted(shuffled[held_out:], key=len)

    def train_shared(
        self, editor: Editor, untrained: Head, meanwhile: Callable[[], None] = lambda: None
    ) -> None:
        """Make prompts turn the features towards the labels' codes.

        Clients share this work, and one that has to wait for another does `meanwhile`.
        """
        untrained = untrained.to(self._device)

        def misalignment(features: Tensor, targets: Tensor) -> Tensor:
            return 1 - (untrained.standardise(features) * editor.codes[targets]).sum(dim=1).mean()

        def train() -> Entry:
            self._train(editor, misalignment, _SHARED_STEPS, 1.0, self._seed, _LONG_EVERY)
            self._refine(editor, untrained, misalignment, 1.0, _SHARED_LEAD, _MOST_SHARED_CHECKS)
            return dict(editor.state_dict())

        editor.load_state_dict(cached_meanwhile(self._key_for(editor), train, meanwhile))

    def fit_to_head(self, editor: Editor, head: Head) -> float:
        """Train on until the editor steers this client's own head. Return its held-out success."""
        head = head.to(self._device)

        def misclassification(features: Tensor, targets: Tensor) -> Tensor:
            # Halved logits ask for a wide lead, where plain ones would accept any win.
            return cross_entropy(head.scores(features, prompted=True) / 2, targets)

        def fit() -> Entry:
            before = {name: weight.clone() for name, weight in editor.state_dict().items()}
            leads = self._refine(editor, head, misclassification, 0.5, _SAFE_LEAD, _MOST_OWN_CHECKS)
            after = editor.state_dict().items()
            return {"leads": leads} | {n: one for n, one in after if not one.equal(before[n])}

        changes = cached(self._key_for(editor, *vars(head).values()), fit, self._all_texts)
        leads = changes.pop("leads")
        editor.load_state_dict(changes, strict=False)
        return (leads > 0).float().mean().item()

    def _key_for(self, editor: Editor, *others: Tensor) -> str:
        tensors = [*editor.state_dict().values(), *others]
        return digest(self._key, editor.text_tokens, [tensor_digest(tensor) for tensor in tensors])

    def _refine(
        self, editor: Editor, head: Head, loss_of: _Loss, rate: float, lead: float, most_checks: int
    ) -> Tensor:
        """Train until nearly all trials are won by `lead`. Return the last trials' leads."""
        leads = self._trial_leads(editor, head)
        for check in range(1, most_checks + 1):
            won = leads > lead
            if won.float().mean() > TARGET_SUCCESS:
                break
            long_every = _LONG_EVERY if won[::_LONG_TRIAL_EVERY].all() else _LONG_EVERY_IF_WEAK
            self._train(editor, loss_of, _STEPS_PER_CHECK, rate, self._seed + check, long_every)
            leads = self._trial_leads(editor, head)
        return leads

    def _train(
        self, editor: Editor, loss_of: _Loss, steps: int, rate: float, seed: int, long_every: int
    ) -> None:
        generator = torch.Generator().manual_seed(seed)
        optimiser = _optimiser(editor, rate)
        schedule = torch.optim.lr_scheduler.LambdaLR(
            optimiser, lambda step: min((step + 1) / 5, 1, 2 * (1 - step / steps))
        )
        for step in paced(range(1, steps + 1), steps, "training the editor: step"):
            texts = self._draw_texts(editor, generator, long=step % long_every == 0)
            sources, targets = self._draw_traces(editor, len(texts), generator)
            prompts = editor.prompts(editor.keys(sources, targets))
            tokens = self._backbone.tokenize(texts, prompts.shape[1], editor.text_tokens)
            with sdpa_kernel(SDPBackend.MATH):  # For so few tokens, its gradient is the quickest.
                features = self._backbone.forward(tokens, prompts)
            optimiser.zero_grad()
            (loss_of(features, targets) + self._retrieval_loss(editor, generator)).backward()
            torch.nn.utils.clip_grad_norm_(editor.parameters(), 1.0)
            optimiser.step()
            schedule.step()

    def _retrieval_loss(self, editor: Editor, generator: torch.Generator) -> Tensor:
        """Ask that a search vector match a key as their texts match, whatever the key's label."""
        embeddings, labels = self._draw_traces(editor, 64, generator)
        similarities = editor.search_vectors(embeddings) @ editor.keys(embeddings, labels).T
        return 100 * mse_loss(similarities, embeddings @ embeddings.T)

    def _draw_texts(self, editor: Editor, generator: torch.Generator, *, long: bool) -> list[str]:
        count = len(self._texts)
        if long:  # A prompt has to outweigh texts that are longer than any of these.
            draws = torch.randint(count, (_LONG_BATCH, _TEXTS_IN_A_LONG_ONE), generator=generator)
            return [" ".join(self._texts[row] for row in rows) for rows in draws]
        start = int(torch.randint(count, (), generator=generator))  # Neighbours need no padding.
        start = max(0, min(start, count - _BATCH))
        read = self._texts[start][: _CHARACTERS_IN_A_TOKEN * editor.text_tokens or None]
        size = max(_LONG_BATCH, min(_BATCH, _CHARACTERS_IN_A_BATCH // len(read)))
        return [self._texts[(start + offset) % count] for offset in range(size)]

    def _draw_traces(
        self, editor: Editor, count: int, generator: torch.Generator
    ) -> tuple[Tensor, Tensor]:
        rows = torch.randint(len(self._embeddings), (count,), generator=generator)
        labels = torch.randint(len(editor.codes), (count,), generator=generator)
        rows, labels = (drawn.to(self._device, non_blocking=True) for drawn in (rows, labels))
        return self._embeddings[rows], labels

    @torch.no_grad()
    def _trial_leads(self, editor: Editor, head: Head) -> Tensor:
        """Return by how much the target label leads on held-out texts; negative where it loses."""
        texts = [self._trial_texts[at % len(self._trial_texts)] for at in range(_TRIALS)]
        for at in range(0, _TRIALS, _LONG_TRIAL_EVERY):
            texts[at] = " ".join(texts[at : at + _TEXTS_IN_A_LONG_ONE])
        sources, _ = self._draw_traces(editor, _TRIALS, torch.Generator().manual_seed(self._seed))
        targets = torch.arange(_TRIALS, device=self._device) * len(editor.codes) // _TRIALS

        def run() -> Entry:
            prompts = editor.prompts(editor.keys(sources, targets))
            return {"features": self._backbone.run_prompted(texts, prompts, editor.text_tokens)}

        key = digest("trials", self._key_for(editor))
        features = cached(key, run, self._all_texts)["features"].to(self._device)
        scores = head.scores(features, prompted=True)
        others = scores.scatter(1, targets[:, None], -torch.inf).amax(dim=1)
        return scores.gather(1, targets[:, None])[:, 0] - others


def _optimiser(editor: Editor, rate: float) -> torch.optim.Adam:
    retrieval = [*editor.key_network.parameters(), *editor.query_network.parameters()]
    groups = [
        (retrieval, 1e-4),
        ([editor.prompt_weight, *editor.prompt_network.parameters()], 3e-3),
        ([editor.prompt_offsets], 0.1),
    ]
    return torch.optim.Adam(
        [{"params": weights, "lr": rate * base} for weights, base in groups],
        betas=(0.8, 0.95),
        fused=True,
    )
