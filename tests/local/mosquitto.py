"""A real Mosquitto broker on the loopback address, and a client that publishes and listens."""

import getpass
import json
import os
import shutil
import signal
import socket
import subprocess
from contextlib import suppress

import paho.mqtt.client as paho

from tests.files import write
from tests.support import free_port, unavailable, wait_for


class Mosquitto:
    """It saves its sessions only when told to, so that a kill takes it back to a known moment."""

    def __init__(self, folder, *settings):
        self._program = shutil.which("mosquitto", path=os.environ["PATH"] + ":/usr/sbin")
        if not self._program:
            unavailable("Mosquitto is not installed")
        self.port, self._folder = free_port(), folder
        lines = [
            f"user {getpass.getuser()}",
            "persistence true",
            f"persistence_location {folder}/",
            "max_queued_messages 1000000",
            f"listener {self.port} 127.0.0.1",
            *(settings or ["allow_anonymous true"]),
        ]
        self._config = write(folder / "mosquitto.conf", *(line + "\n" for line in lines))

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.kill()

    def start(self):
        def listens():
            with suppress(OSError), socket.create_connection(("127.0.0.1", self.port)):
                return True
            assert self._process.poll() is None, (self._folder / "mosquitto.log").read_text()
            return False

        with (self._folder / "mosquitto.log").open("a") as log:
            self._process = subprocess.Popen([self._program, "-c", self._config], stdout=log, stderr=log)
        wait_for(listens, what="Mosquitto")

    def save(self):
        saved = self._folder / "mosquitto.db"
        saved.unlink(missing_ok=True)
        self._process.send_signal(signal.SIGUSR1)
        wait_for(saved.exists, what="Mosquitto to save")

    def kill(self):
        self._process.kill()
        self._process.wait()


class Peer:
    """Plays the sensors, and keeps every message on the topics that it listens to."""

    def __init__(self, broker, *filters):
        self.messages = []
        self._client = client = paho.Client(paho.CallbackAPIVersion.VERSION2, "peer", clean_session=False)
        subscribed = []
        client.on_message = lambda _client, _data, message: self.messages.append(message)
        client.on_subscribe = lambda *_: subscribed.append(True)
        client.reconnect_delay_set(0.1, 0.1)
        client.connect("127.0.0.1", broker.port)
        client.subscribe([(each, 1) for each in filters])
        client.loop_start()
        wait_for(lambda: subscribed)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._client.disconnect()
        self._client.loop_stop()

    def publish(self, messages, **options):
        """Pairs of a topic and a value, which goes as JSON unless it is bytes."""
        wait_for(self._client.is_connected)
        for topic, value in messages:
            payload = value if isinstance(value, bytes) else json.dumps(value)
            sent = self._client.publish(topic, payload, qos=1, **options)
        sent.wait_for_publish(60)

    def received(self, prefix):
        return [json.loads(each.payload) for each in list(self.messages) if each.topic.startswith(prefix)]

    def await_count(self, prefix, count):
        wait_for(lambda: len(self.received(prefix)) >= count, what=f"{count} messages on {prefix}")
        return self.received(prefix)
