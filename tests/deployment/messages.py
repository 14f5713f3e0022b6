"""Messages as the relay writes them."""

import json

import numpy as np

from fktke_flwr.deployment.protocol import PublicSet, Terms
from fktke_flwr.settings import SharedSettings
from tests.support import LABELS, TINY, public_texts

INVITED = PublicSet(texts=public_texts(), labels=dict.fromkeys(LABELS, ""))


OTHER = PublicSet(texts=public_texts()[:100], labels=INVITED.labels)


def message(public_set=INVITED, peers=(), client="east", **settings):
    shared = SharedSettings(**{"encoder": TINY} | settings)
    config = {
        "client": client,
        "round": 1,
        "ticket": "t",
        "terms": Terms(settings=shared, fingerprint=public_set.fingerprint).model_dump_json(),
        "deliveries": json.dumps([[1, list(peers)]] if peers else []),
    }
    shape = len(peers), len(public_set.texts)
    return [np.zeros(shape, np.uint8), np.full(shape, 255, np.uint8)] if peers else [], config


def with_config(sent, **config):
    return sent[0], sent[1] | config
