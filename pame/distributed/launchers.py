"""Where torchrun or srun has put this process."""

import os
from contextlib import suppress

from lightning.fabric.plugins.environments import SLURMEnvironment

from pame.errors import UserError

APART = "To keep each task of srun to itself, set trainer.devices=1 trainer.num_nodes=1."


def launcher_layout() -> dict[str, int]:
    """`devices` and `num_nodes`, as far as a launcher has decided them."""
    env = os.environ
    if "LOCAL_WORLD_SIZE" in env:
        devices = int(env["LOCAL_WORLD_SIZE"])
        return {"devices": devices, "num_nodes": int(env["WORLD_SIZE"]) // devices}
    if (tasks := int(env.get("SLURM_STEP_NUM_TASKS", 1))) == 1 or _in_srun_shell():
        return {}
    nodes = int(env["SLURM_STEP_NUM_NODES"])
    if "," in env["SLURM_STEP_TASKS_PER_NODE"]:
        raise UserError("The nodes have unequal numbers of tasks. Give srun --ntasks-per-node.")
    # A node's only task starts a rank for each of its GPUs.
    return {"num_nodes": nodes} | ({"devices": tasks // nodes} if tasks > nodes else {})


def srun_variables() -> dict[str, str]:
    """SLURM's account of this task's place, in the variables that Lightning reads."""
    env, layout = os.environ, launcher_layout()
    if "LOCAL_WORLD_SIZE" in env or not layout:
        return {}
    first = SLURMEnvironment.resolve_root_node_address(env["SLURM_STEP_NODELIST"])
    port = 15000 + (97 * int(env["SLURM_JOB_ID"]) + int(env["SLURM_STEP_ID"])) % 15000  # jobs share nodes
    return {
        "MASTER_ADDR": env.get("MASTER_ADDR", first if layout["num_nodes"] > 1 else "127.0.0.1"),
        "MASTER_PORT": env.get("MASTER_PORT", str(port)),
        "NODE_RANK": env["SLURM_NODEID"],
    } | ({"LOCAL_RANK": env["SLURM_LOCALID"]} if "devices" in layout else {})


def _in_srun_shell() -> bool:
    """Under `srun --pty`, one task alone runs what is typed. An srun typed there has no terminal."""
    if "SLURM_PTY_PORT" in os.environ:
        with suppress(OSError):
            os.close(os.open(os.ctermid(), os.O_RDONLY))
            return True
    return False
