import subprocess
import sys

import psutil

STUBBORN = """
import os, signal, time
signal.signal(signal.SIGTERM, signal.SIG_IGN)
if os.fork() == 0:
    os.setsid()
    print(os.getpid(), os.getppid(), flush=True)
time.sleep(600)
"""
LAUNCHER = f"""
import os, sys, time
from fktke_flwr.processes.supervisor import supervised
with supervised([sys.executable, "-c", {STUBBORN!r}], os.environ, sys.stdout.buffer):
    time.sleep(600)
"""


def test_not_even_a_killed_launcher_leaves_a_process():
    with subprocess.Popen([sys.executable, "-c", LAUNCHER], stdout=subprocess.PIPE) as launcher:
        started = [psutil.Process(int(pid)) for pid in launcher.stdout.readline().split()]
        launcher.kill()
        launcher.stdout.read()  # It ends when the last process that holds the pipe does.
    assert len(started) == 2
    assert not [p for p in started if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
