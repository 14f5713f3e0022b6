"""Messages as the relay writes them."""

import numpy as np

from fktke_flwr.deployment.protocol import PublicSet, Terms
from fktke_flwr.settings import SharedSettings
from strategies.messages import Broadcast, Delivery, pack_deliveries
from tests.support import LABELS, TINY, public_texts

INVITED = PublicSet(texts=public_texts(), labels=dict.fromkeys(LABELS, ""))


OTHER = PublicSet(texts=public_texts()[:100], labels=INVITED.labels)


def message(public_set=INVITED, peers=(), client="east", **settings):
    shared = SharedSettings(**{"encoder": TINY, "probe_centres": 0} | settings)
    said = Broadcast.encode(np.zeros(len(public_set.texts)), np.ones(len(public_set.texts)), 4)
    arrays, manifest = pack_deliveries([Delivery(1, dict.fromkeys(peers, said))] if peers else [])
    terms = Terms(settings=shared, fingerprint=public_set.fingerprint).in_a_run()
    config = {
        "client": client,
        "round": 1,
        "ticket": "t",
        "terms": terms.model_dump_json(),
        "deliveries": manifest,
    }
    return arrays, config


def with_config(sent, **config):
    return sent[0], sent[1] | config
