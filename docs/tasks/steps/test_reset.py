"""Drives a run of rnicsim from pytest."""

import json
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest


class Run:
    def __init__(self, pid: str) -> None:
        self.pid = pid

    def ctl(self, *words: str) -> Any:
        command = ["rnicsim", "ctl", "--pid", self.pid, "--json", *words]
        answer = subprocess.run(command, stdout=subprocess.PIPE, check=False).stdout
        return json.loads(answer)


@pytest.fixture
def run(tmp_path: Path) -> Iterator[Run]:
    scenario = Path(__file__).with_name("reset.toml")
    command = ["rnicsim", "run", "--driven", str(scenario), "--out", str(tmp_path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        assert process.stdout
        run = Run(process.stdout.readline().split()[-1])
        yield run
        result = run.ctl("end", "--kill")
    assert result["verdict"] == "pass", result["reasons"]


def test_the_client_connects_again_after_a_reset(run: Run) -> None:
    run.ctl("fault", "add", 'node = "server", on = "rx.fpdu", nth = 20, do = "rst"')
    run.ctl("exec", "rping -c -a 192.0.2.2 &")
    assert "event" in run.ctl("wait", "--event", '"client".*rx.rst', "--within", "5s")

    again = run.ctl("exec", "rping -c -a 192.0.2.2 -C 1 -v")
    assert again["status"] == 0
    assert "rdma-ping-0" in again["stdout"]
