"""A method of your own: the trimmed mean of the clients' models. See docs/research.md."""

from dataclasses import dataclass

import numpy as np

from fktke_flwr.methods import BaselineClient, CentralStrategy, Method, Option, by_position


@dataclass
class TrimmedMean(CentralStrategy):
    """A few wild models cannot drag this mean away."""

    share: float

    def combine(self, replies):
        """Turn a round's replies into the result that every client gets."""
        [weights] = by_position(replies)  # Each client has sent one array.
        dropped = int(self.share * len(weights))
        return [np.sort(weights, axis=0)[dropped : len(weights) - dropped].mean(axis=0)]


class TrimmedMeanClient(BaselineClient):
    """By default a client sends the model that it trained alone."""

    def finalize(self, delivery):
        """Turn the last message into a classifier, which is then stored and scored."""
        [weights], _ = delivery
        return self.task_model(weights)


MEAN = Method(
    summary="The local models are averaged without the most extreme values of each weight.",
    client=TrimmedMeanClient,
    strategy=TrimmedMean,
    sends="weights",
    exchanges=1,
    options=(Option("trim_share", 0.2, "Each end loses this share.", ge=0, le=0.49),),
    strategy_arguments=lambda run: {"share": run.options.trim_share},
)
