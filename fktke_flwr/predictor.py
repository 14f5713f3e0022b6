"""Where the pickled predictors of earlier releases look for `load`."""

from fktke_flwr.predictors.loading import load

__all__ = ["load"]
