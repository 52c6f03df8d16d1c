"""Hosts of our own on this machine: network namespaces with their own names, joined by a cable."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

import pytest


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


@contextlib.contextmanager
def namespaces(count):
    names = [f"bd{os.getpid()}{letter}" for letter in "abcd"[:count]]
    if not shutil.which("ip") or subprocess.run(["ip", "netns", "add", names[0]], capture_output=True).returncode:
        pytest.skip("network namespaces need root and iproute2")
    try:
        for name in names[1:]:
            shell(f"ip netns add {name}")
        for name in names:
            shell(f"ip -n {name} link set lo up")
        yield names
    finally:
        for name in names:
            subprocess.run(f"ip netns pids {name} | xargs -r kill -9; ip netns delete {name}", shell=True)
            shutil.rmtree(f"/etc/netns/{name}", ignore_errors=True)


class TwoHosts:
    def __init__(self, names, folder):
        self.names, self.folder = names, folder
        shell(f"ip link add cable netns {names[0]} type veth peer name cable netns {names[1]}")
        for number, name in enumerate(names, 1):
            shell(f"ip -n {name} addr add 10.77.0.{number}/24 dev cable; ip -n {name} link set cable up")
            Path(f"/etc/netns/{name}").mkdir(parents=True, exist_ok=True)
            Path(f"/etc/netns/{name}/hosts").write_text(
                f"127.0.0.1 localhost\n10.77.0.1 {names[0]}\n10.77.0.2 {names[1]}\n"
            )
        self.hide_from_second_host(None)

    def hide_from_second_host(self, path, then=""):
        """Writes what stands in for ssh. `then` is a command that fills the empty folder."""
        hide = f"[ $host = {self.names[0]} ] || {{ mount -t tmpfs none {path}; {then or ':'}; }};" if path else ""
        agent = self.folder / "agent"
        enter = f'exec ip netns exec $host unshare --uts sh -c "hostname $host; {hide} exec $*"'
        agent.write_text(f"#!/bin/sh\nhost=$1; shift\n{enter}\n")
        agent.chmod(0o755)

    def mpirun(self, slots, *command):
        (self.folder / "hostfile").write_text("".join(f"{name} slots={slots}\n" for name in self.names))
        options = [
            "--hostfile",
            self.folder / "hostfile",
            "--mca",
            "plm_rsh_agent",
            self.folder / "agent",
            "--bind-to",
            "none",
        ]
        options += ["--mca", "mpi_yield_when_idle", 1, "--map-by", "node", "-np", 2 * slots]
        return [str(word) for word in (self.folder / "agent", self.names[0], "mpirun", *options, *command)]

    def set_link(self, state):
        shell(f"ip -n {self.names[1]} link set cable {state}")
