"""Answer a SuperNode's tasks with the installed app, whatever app the coordinator has sent.

Under `--isolation process` a SuperNode starts nothing by itself, and waits for this program. All of
Flower's private names that a site needs are here. If one moves, the site answers nothing, and
still runs no sent code.
"""

import subprocess
import sys
import time
import traceback

from flwr.app import Error, Message
from flwr.common.constant import ErrorCode, SubStatus
from flwr.proto.runtime_pb2 import AcquireTaskRequest
from flwr.supercore.constant import TaskType
from flwr.supercore.heartbeat import HeartbeatSender, make_task_heartbeat_fn_http
from flwr.supercore.interceptors import RuntimeTokenHttpInterceptor
from flwr.supercore.retry import make_simple_http_retry_invoker
from flwr.supercore.runtime import RuntimeHttpClient
from flwr.supernode.runtime.run_clientapp import pull_task_input, push_message, push_task_output

_LOOK_EVERY_SECONDS = 0.5
_ONE_TASK = "--one-task"


def _take_tasks(address: str) -> None:
    """Give each task a process of its own, so that a model's memory is freed after it."""
    node = _connect(address)
    while True:
        # A task of any type that nobody takes would stall the node for ever.
        acquired = node.AcquireTask(AcquireTaskRequest(supported_task_types=list(TaskType)))
        if acquired.token:
            command = [sys.executable, "-P", "-m", __spec__.name, address, _ONE_TASK]
            subprocess.run(command, input=acquired.token.encode(), check=False)
        else:
            time.sleep(_LOOK_EVERY_SECONDS)


def _answer(address: str, token: str) -> None:
    node = _connect(address, RuntimeTokenHttpInterceptor(token))
    heartbeat = HeartbeatSender(make_task_heartbeat_fn_http(node))
    heartbeat.start()
    # Flower makes up a reply for a task that dies only once its message has been pulled.
    message, context, _, _sent_app = pull_task_input(node)
    from fktke_flwr.app.client_app import app
    from fktke_flwr.deployment.protocol import FAILED

    try:
        reply, status = app(message, context), SubStatus.COMPLETED
    except Exception:  # Its text may quote the site's data, so it stays in the site's log.
        traceback.print_exc()
        error = Error(ErrorCode.CLIENT_APP_RAISED_EXCEPTION, FAILED)
        reply, status = Message(error, reply_to=message), SubStatus.FAILED
    push_message(node, reply, context)
    push_task_output(node, context, status, "")
    heartbeat.stop()


def _connect(address: str, *interceptors: RuntimeTokenHttpInterceptor) -> RuntimeHttpClient:
    return RuntimeHttpClient.from_server_address(
        server_address=address,
        insecure=True,  # The address is on loopback.
        root_certificates=None,
        interceptors=list(interceptors),
        retry_invoker=make_simple_http_retry_invoker(),
    )


if __name__ == "__main__":
    if _ONE_TASK in sys.argv:
        _answer(sys.argv[1], sys.stdin.read())
    else:
        _take_tasks(sys.argv[1])
