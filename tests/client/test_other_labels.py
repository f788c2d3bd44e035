"""Label filters and tables honour `other_labels`, against a real daemon."""

import csv
import json
import select
import subprocess
from itertools import islice

from aed_daemon.client import Health, Position, Subscriber
from tests.support.polling import wait_until
from tests.support.processes import AED_COMMAND
from tests.support.scripted_daemon import ScriptedDaemon

OTHER_LABELS = {"dishes": 0.75, "music": 0.5}


def test_each_matching_event_is_delivered_once_live_and_from_history(socket_directory, caplog):
    def run_history(option):
        command = *AED_COMMAND, "history", "--endpoint", daemon.endpoint, "--label", "music"
        output = subprocess.check_output([*command, *option], env=daemon.environment, text=True)
        return output.splitlines()

    def read_sequence(subscriber):
        return [event.seq for event in islice(subscriber.events("dishes", "music"), 3)]

    with ScriptedDaemon(socket_directory) as daemon, Subscriber(daemon.endpoint) as subscriber:
        daemon.start()
        health = next(item for item in subscriber if isinstance(item, Health))
        caplog.clear()
        daemon.send_events(label="speech", other_labels=OTHER_LABELS)
        daemon.send_events(label="speech")
        daemon.send_events(label="music")
        daemon.send_events(label="speech", other_labels=OTHER_LABELS, end_reason="ignored")
        daemon.send_events(label="knock", other_labels={"dishes": 0.6})
        assert read_sequence(subscriber) == [1, 3, 5]
        with Subscriber(daemon.endpoint, after=Position(health.run, 0, 0)) as resumed:
            assert read_sequence(resumed) == [1, 3, 5]
        assert "lost" not in caplog.text

        rows = list(csv.DictReader(run_history(["--csv"])))
        assert [json.loads(row["other_labels"]) for row in rows] == [OTHER_LABELS, {}, OTHER_LABELS]
        assert run_history([])[1].endswith("+dishes 0.75; +music 0.50")

        command = *AED_COMMAND, "listen", "--endpoint", daemon.endpoint, "--label", "music"
        output = daemon.start_process(*command, stdout=subprocess.PIPE).stdout

        def send_until_printed():
            daemon.send_events(label="knock")
            daemon.send_events(label="speech", other_labels=OTHER_LABELS)
            return select.select([output], [], [], 0.2)[0]

        wait_until(send_until_printed)
        _header, row = output.readline(), output.readline()
        assert "speech" in row and "+music 0.50" in row
