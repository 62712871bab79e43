"""LAVIS's BLIP feature extractor. It needs an old transformers, so it runs in another Python."""

import hashlib
import io
import subprocess
import sys
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from pame.errors import UserError
from pame.features.encoder import VisionEncoder

DEFAULT = "base"  # LAVIS's name for its released weights, which it downloads itself
SIZE = 224
WORKER = Path(__file__).with_name("lavis_worker.py")


class LavisEncoder(VisionEncoder):
    """Starts LAVIS on first use, so features that are already stored need no LAVIS."""

    def __init__(self, name: str, python: str) -> None:
        self.name, self.python, self.digest = name, python, DEFAULT
        self.worker: tuple[subprocess.Popen[bytes], Connection] | None = None
        if name != DEFAULT:
            if not Path(name).is_file():
                raise UserError(
                    f"vision.encoder is '{name}'. For LAVIS, give a checkpoint's file or '{DEFAULT}'."
                )
            with Path(name).open("rb") as file:
                self.digest = hashlib.file_digest(file, "sha256").hexdigest()[:16]

    def prepare(self, frame: Image.Image) -> np.ndarray:
        # The resizing that LAVIS would do, done here so that little crosses the pipe.
        return np.asarray(frame.resize((SIZE, SIZE), Image.Resampling.BICUBIC))

    def states(self, prepared: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        self.worker = self.worker or self._start()
        request, connection = io.BytesIO(), self.worker[1]
        np.save(request, np.stack(prepared))
        try:
            connection.send_bytes(request.getvalue())
            states = torch.from_numpy(np.load(io.BytesIO(connection.recv_bytes())))
        except (EOFError, OSError):
            raise UserError(
                f"LAVIS stopped in {self.python}, with the message above. Without a network, fetch its "
                "checkpoint and set vision.encoder=FILE."
            ) from None
        return states[:, 0], states[:, 1:].unflatten(1, (SIZE // 16, -1))

    def close(self) -> None:
        if self.worker:
            (process, connection), self.worker = self.worker, None
            process.kill()
            process.wait()
            connection.close()

    def _start(self) -> tuple[subprocess.Popen[bytes], Connection]:
        if not Path(self.python).is_file():
            raise UserError(
                f"Some features have yet to be made by LAVIS, and there is no {self.python}. Make them with "
                "`make features DATASET=... BACKEND=lavis`, where DATASET may be a file of dialogues, "
                "or set vision.lavis_python."
            )
        ours, theirs = Pipe()
        with theirs:
            command = [self.python, "-I", str(WORKER), str(theirs.fileno()), self.name]
            return subprocess.Popen(command, pass_fds=[theirs.fileno()], stdout=sys.__stderr__), ours
