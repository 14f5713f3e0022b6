"""How a memory is set to work, and how far it has to hold back."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MemoryConfig:
    """How claims become traces and traces are recalled: a strategy, and equation 4's weights."""

    strategy: str
    lambda_similarity: float
    lambda_strength: float
    lambda_resonance: float
    query: tuple[str, ...] = ()
    """The only labels to take from peers. With none, every label is taken."""
    screening: bool = False
    harm_tolerance: float = 1.0
    """How much accuracy on its own classes the client will give up."""
    sharpness: float = 1.5
    """How fast a trace's evidence fades with the distance from its text."""
    ridge: float = 0.15
    """How far a trace's belief is smoothed against its neighbours'."""
    pooling: bool = True

    def takes(self, label: str) -> bool:
        """Tell whether the client wants to be taught this label."""
        return not self.query or label in self.query

    @property
    def as_printed(self) -> bool:
        """Whether to follow the paper to the letter."""
        return self.strategy == "fktke-paper"

    @property
    def pools(self) -> bool:
        """Whether all traces together name the label, and not the most active one alone."""
        return self.pooling and not self.as_printed


@dataclass(frozen=True)
class HarmLimit:
    """How far the memory holds back, and what it costs the own classes on held-out examples."""

    margin: float = 0.0
    """The lead in evidence that a label needs to overrule the task model."""
    loss: float | None = None
    unrestrained_loss: float | None = None
