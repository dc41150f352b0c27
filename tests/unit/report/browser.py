"""Drive headless Chromium over its DevTools pipe, which needs no driver and no port."""

import json
import os
import shutil
import signal
import subprocess
import threading
from contextlib import contextmanager

CHROMIUM = shutil.which("chromium")
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--remote-debugging-pipe",
]
PATIENCE = 300  # seconds until a browser that hangs is ended
UNTIL_LOADED = """new Promise((done) =>
    document.readyState === "complete" ? done() : addEventListener("load", () => done()))"""


class Tab:
    def __init__(self, process):
        self.process, self.events, self.session = process, [], {}
        self.calls, self.unread = 0, b""
        target = self.call("Target.createTarget", url="about:blank")
        self.session = self.call("Target.attachToTarget", flatten=True, **target)
        for domain in ("Page", "Runtime", "Log", "Network"):
            self.call(f"{domain}.enable")

    def call(self, method, **params):
        self.calls += 1
        request = {"id": self.calls, "method": method, "params": params, **self.session}
        self.process.stdin.write(json.dumps(request).encode() + b"\0")
        self.process.stdin.flush()
        return self._await(lambda message: message.get("id") == self.calls)["result"]

    def open(self, path):
        self.call("Page.navigate", url=path.as_uri())
        self.evaluate(UNTIL_LOADED)

    def evaluate(self, script):
        reply = self.call(
            "Runtime.evaluate", expression=script, returnByValue=True, awaitPromise=True
        )
        assert "exceptionDetails" not in reply, reply
        return reply["result"].get("value")

    def seen(self, *methods):
        return [event["params"] for event in self.events if event.get("method") in methods]

    def _await(self, wanted):
        while True:
            while b"\0" not in self.unread:
                chunk = self.process.stdout.read1()
                assert chunk, "Chromium ended without answering"
                self.unread += chunk
            text, self.unread = self.unread.split(b"\0", 1)
            message = json.loads(text)
            if wanted(message):
                return message
            self.events.append(message)


@contextmanager
def open_tab(profile):
    flags = [*FLAGS, f"--user-data-dir={profile}"]
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        flags.append("--no-sandbox")  # Chromium does not start as root otherwise
    # Chromium reads commands from descriptor 3 and answers on 4.
    command = ["sh", "-c", 'exec "$@" 3<&0 4>&1 >/dev/null', "sh", CHROMIUM, *flags]
    pipe = subprocess.PIPE
    with subprocess.Popen(command, stdin=pipe, stdout=pipe, start_new_session=True) as process:
        watchdog = threading.Timer(PATIENCE, os.killpg, (process.pid, signal.SIGKILL))
        watchdog.start()
        try:
            yield Tab(process)
        finally:
            watchdog.cancel()
            os.killpg(process.pid, signal.SIGTERM)
