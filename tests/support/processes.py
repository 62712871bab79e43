"""The command in a process of its own, without the seconds that importing torch takes each time."""

import fcntl
import multiprocessing
import os
import resource
import shutil
import signal
import sys
import tempfile
import termios
import time
from pathlib import Path

import torch

from pame.cli.main import main
from pame.distributed import launch, ranks, workers
from pame.training import wandb_segment
from pame.training.module import TrainingModule
from support.runs import last_step

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    ["pame.cli.main", "pame.training.stages", "pame.evaluation.evaluate", "pytest", "wandb"]
)
DEADLINE = 240  # seconds, which only a hang should reach


def wait_until(condition, explain=str, pause=0.002):
    deadline = time.monotonic() + DEADLINE
    while not condition():
        assert time.monotonic() < deadline, explain()
        time.sleep(pause)


class Command:
    def __init__(self, arguments, folder, env=None, first=None):
        """`first` is called in the process before the command, and so also changes the ranks it starts."""
        self.log = Path(tempfile.mkdtemp(dir=folder), "output")
        self.log.touch()
        environment = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        given = (list(map(str, arguments)), folder, environment, self.log, first)
        self.process = CONTEXT.Process(target=_run, args=given)
        self.process.start()

    @property
    def output(self):
        return self.log.read_text()

    def wait(self):
        self.process.join(DEADLINE)
        assert self.process.exitcode is not None, self.output
        return self.process.exitcode

    def succeed(self):
        assert self.wait() == 0, self.output

    def wait_until(self, condition, pause=0.002):
        def holds():
            was_alive = self.process.is_alive()
            if condition():
                return True
            assert was_alive, self.output
            return False

        wait_until(holds, lambda: self.output, pause)

    def send(self, number):
        os.kill(self.process.pid, number)

    def kill(self):
        self.process.kill()
        self.process.join()


def _run(arguments, folder, environment, log, first):
    os.setsid()  # so that a test can signal the group, as a terminal does
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    torch.set_num_threads(1)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with log.open("a") as file:
        for stream in (1, 2):
            os.dup2(file.fileno(), stream)
    sys.argv = ["pame", *arguments]
    workers.START_METHOD = "fork"
    if first:
        first()
    main()


def before_step(step, rank, action):
    original = TrainingModule.training_step

    def training_step(module, batch):
        if (module.global_step, ranks.rank()) == (step, rank):
            action(module)
        return original(module, batch)

    TrainingModule.training_step = training_step


def send_self(number, _):
    os.kill(os.getpid(), number)


def send_group(number, _):
    os.killpg(0, number)


def wait_for_ever(_):
    Path(f"waiting-{ranks.rank()}").write_text(f"{os.getpid()}\n")
    hang()


def hang(*_):
    while True:
        time.sleep(0.05)


def hold(_):
    """Makes the file `paused`, and goes on when the test removes it."""
    (flag := Path("paused")).touch()
    wait_until(lambda: not flag.exists())


def die_while_saving(step):
    """In the first save of `run/last.ckpt` from `step` on, with half of the file written."""

    def before_renaming(event, arguments):
        is_save = event == "os.rename" and str(arguments[0]).endswith(".last.ckpt.partial")
        if is_save and last_step("run") >= step:
            os.truncate(arguments[0], Path(arguments[0]).stat().st_size // 2)
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(before_renaming)


def patient_client(then, *arguments):
    """However short wandb.timeout is, W&B's client has the time to connect and to be torn down."""
    import wandb

    init = wandb.init

    def patient_init(*, settings, **options):
        settings.init_timeout = DEADLINE
        return init(settings=settings, **options)

    wandb.init, wandb_segment.TEARDOWN_SECONDS = patient_init, DEADLINE
    then(*arguments)


def limit_files(size, _):
    """Larger files then fail half-way, as on a full disk."""
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, size))


def exhaust_memory(module):
    module.network.register_forward_pre_hook(lambda *_: torch.empty(2**60, dtype=torch.uint8))


def hang_leader_and_kill_other(step):
    """As under NCCL, where a rank does not learn that its peer has died."""
    workers.GRACE_SECONDS = 0.5
    before_step(step, 0, wait_for_ever)
    before_step(step, 1, lambda module: send_self(signal.SIGKILL, module))


def kill_children(_):
    for task in Path("/proc/self/task").iterdir():
        for child in (task / "children").read_text().split():
            os.kill(int(child), signal.SIGKILL)


def closing_like_nccl(then, *arguments):
    """Closing the connection waits for the other rank to do the same."""
    destroy = torch.distributed.destroy_process_group

    def destroy_together():
        Path(f"closing-{ranks.rank()}").touch()
        while len(list(Path().glob("closing-*"))) < 2:
            time.sleep(0.01)
        destroy()

    torch.distributed.destroy_process_group = destroy_together
    then(*arguments)


def without_patience():
    launch.PATIENCE_SECONDS = 0.2


def take_a_terminal():
    fcntl.ioctl(os.openpty()[1], termios.TIOCSCTTY)


def on_gpus(step, action):
    workers.START_METHOD = "spawn"  # CUDA does not survive a fork
    before_step(step, 0, action)


def failing_validation():
    TrainingModule.validation_step = lambda module, share: torch.empty(2**60, dtype=torch.uint8)


def remove_wandb(_):
    shutil.rmtree("run/wandb")
