"""Flower's ServerApp and ClientApp."""

from fktke_flwr.processes.environment import import_own_strategies

import_own_strategies()  # Ray puts the working folder first on its workers' path.
