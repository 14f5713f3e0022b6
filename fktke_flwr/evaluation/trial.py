"""trial.json: what a federation would be worth, going by one organisation's own table."""

from pydantic import BaseModel

TRIAL_FILE = "trial.json"

_LEAST_GAIN = 0.02


class Trial(BaseModel):
    """The mean accuracy of pretend partners under five ways to work."""

    version: int = 1
    alone: float
    label_names: float
    federated: float
    federated_private: float
    pooled: float
    macro_f1: dict[str, float]
    """The same five ways by their macro-F1."""
    epsilon: float
    partners: int
    classes: int
    public_size: int
    test_size: int

    @property
    def ways(self) -> dict[str, str]:
        """The key of each way, and the way in words."""
        return {
            "alone": "each partner alone",
            "label_names": "the labels' names, with no data",
            "federated": "federated",
            "federated_private": f"federated, with epsilon={self.epsilon:g}",
            "pooled": "all tables pooled",
        }

    @property
    def verdict(self) -> str:
        """A sentence that says whether a federation is worth it."""
        unshared = max(self.alone, self.label_names)
        gains = (
            f"{self.federated:.0%}, or {self.federated_private:.0%} with epsilon={self.epsilon:g},"
            f" against {unshared:.0%} with nothing shared and {self.pooled:.0%} with all pooled"
        )
        if self.federated - unshared < _LEAST_GAIN:
            return f"On this table a federation hardly raises the accuracy: it gives {gains}."
        if self.federated_private - unshared < _LEAST_GAIN:
            return f"On this table a federation is worth it only without epsilon: it gives {gains}."
        return f"On this table a federation is worth it: it gives an accuracy of {gains}."
