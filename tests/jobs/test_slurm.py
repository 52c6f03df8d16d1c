"""examples/embed.sbatch on a one-node Slurm of our own, in a network namespace."""

import os
import shutil
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import pytest
from command import PROGRAM, ROOT, environment, write_rows
from corpus import mixed
from jobs.network import namespaces, shell
from jobs.support import EMBED, SMALL_CHUNKS, assert_same_vectors, journalled_rows, undisturbed, wait_until

CONFIGURATION = """
ClusterName=test
SlurmctldHost=localhost
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
SlurmctldPidFile={folder}/slurmctld.pid
SlurmdPidFile={folder}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SchedulerParameters=batch_sched_delay=0,sched_interval=1
SlurmdParameters=config_overrides
NodeName=localhost NodeAddr=127.0.0.1 CPUs=2
PartitionName=all Nodes=localhost Default=YES State=UP
"""


@pytest.fixture(scope="module")
def slurm():
    """A function that runs one of Slurm's commands."""
    if not all(shutil.which(program) for program in ("munged", "slurmctld", "slurmd", "sbatch")):
        pytest.skip("needs the packages slurmctld, slurmd, slurm-client and munge")
    with tempfile.TemporaryDirectory() as name, namespaces(1) as (host,):
        folder = Path(name)
        (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder))
        (folder / "cgroup.conf").write_text("CgroupPlugin=cgroup/v1\n")
        (folder / "key").write_bytes(os.urandom(64))
        shell(f"ip -n {host} addr add 127.0.0.2/8 dev lo; mkdir {folder}/state {folder}/spool")
        inside = ["ip", "netns", "exec", host]
        variables = environment({"SLURM_CONF": f"{folder}/slurm.conf", "OMPI_MCA_oob_tcp_if_include": "lo"})

        def start(*daemon):
            subprocess.Popen([*inside, *daemon], env=variables, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

        def call(*words, **extra):
            line = [str(word) for word in (*inside, *words)]
            return subprocess.run(line, env=variables | extra, capture_output=True, text=True, timeout=120)

        files = [
            f"--{option}={folder}/{file}"
            for option, file in [("key-file", "key"), ("pid-file", "munge.pid"), ("seed-file", "seed")]
        ]
        start("munged", "--foreground", "--force", f"--socket={folder}/munge.socket", *files)
        wait_until((folder / "munge.socket").exists)
        start("slurmctld", "-D")
        start("slurmd", "-D", "-N", "localhost")
        wait_until(lambda: call("sinfo", "-ho", "%t").stdout == "idle\n")
        yield call


@pytest.mark.parametrize("launcher", ["srun --mpi=pmix", "mpirun"])
def test_the_script_requeues_until_the_output_is_whole(tmp_path, slurm, launcher):
    source, output, log = write_rows(tmp_path / "in.jsonl", mixed(20000)), tmp_path / "out.npy", tmp_path / "log"
    command = [ROOT / "examples/embed.sbatch", PROGRAM, *EMBED, *SMALL_CHUNKS, "--input", source, "--output", output]
    job = slurm("sbatch", "--parsable", "--ntasks=2", f"--output={log}", *command, LAUNCHER=launcher).stdout.strip()

    def state():
        return slurm("squeue", "-ho", "%T", "--states=all", "-j", job).stdout.strip()

    # The warning before the time limit, and then a pre-emption.
    for interruption in (["scancel", "--batch", "--signal=USR1", job], ["scontrol", "requeue", job]):
        before = journalled_rows(output)
        wait_until(lambda: journalled_rows(output) > before)  # noqa: B023
        slurm(*interruption)
        wait_until(lambda: state() not in ("RUNNING", "COMPLETING"))
        assert state() == "PENDING", log.read_text()
        # Slurm would wait two minutes. A start in the second of the requeue would find its credential revoked.
        time.sleep(2)
        slurm("scontrol", "update", f"jobid={job}", "StartTime=now")
    wait_until(lambda: state() in ("COMPLETED", "FAILED"))
    assert state() == "COMPLETED", log.read_text()
    assert "stopped by SIGUSR1" in log.read_text()
    assert log.read_text().count("continuing") == 2
    assert_same_vectors(np.load(output), undisturbed(source))


def test_the_script_requeues_a_job_that_does_not_stop(tmp_path, slurm):
    deaf = ["sh", "-c", f"trap '' USR1; touch {tmp_path}/ready; sleep 300"]
    script = ["--parsable", f"--output={tmp_path}/log", ROOT / "examples/embed.sbatch"]
    job = slurm("sbatch", *script, *deaf, LAUNCHER="env", GRACE="1").stdout.strip()
    wait_until((tmp_path / "ready").exists)
    slurm("scancel", "--batch", "--signal=USR1", job)
    wait_until(lambda: slurm("squeue", "-ho", "%T", "-j", job).stdout == "PENDING\n")
    slurm("scancel", job)


def test_srun_without_pmix_is_caught(slurm):
    result = slurm("srun", "--mpi=none", "-n2", PROGRAM, *EMBED, "--text", "a")
    assert result.returncode == 2
    assert "srun --mpi=pmix" in result.stderr
    assert result.stdout == ""
