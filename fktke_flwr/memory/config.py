"""How a memory is set to work."""

from dataclasses import dataclass, field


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
    catch_all: str = ""
    former_labels: dict[str, str] = field(default_factory=dict)
    """Today's label for each that the federation has renamed or merged."""

    def takes(self, label: str) -> bool:
        """Tell whether the client wants to be taught this label."""
        return not self.query or label in self.query

    @property
    def as_printed(self) -> bool:
        """Whether to follow the paper to the letter."""
        return self.strategy == "fktke-paper"
