"""The real ClientApp, with every reply that leaves it written down."""

import json
import uuid
from pathlib import Path

from flwr.clientapp import ClientApp

from fktke_flwr.app.client_app import app as real_app

app = ClientApp()


@app.train()
@app.evaluate()
def relay_and_record(message, context):
    reply = real_app(message, context)
    content = reply.content
    seen = {
        "type": message.metadata.message_type,
        "arrays": [
            {"dtype": array.dtype, "shape": list(array.shape), "bytes": len(array.data)}
            for record in content.array_records.values()
            for array in record.values()
        ],
        "values": {
            key: value
            for record in [*content.config_records.values(), *content.metric_records.values()]
            for key, value in record.items()
        },
    }
    Path(context.run_config["out"], f"reply-{uuid.uuid4()}.json").write_text(json.dumps(seen))
    return reply
