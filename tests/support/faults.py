"""Real faults at exact moments, without any hook in the product.

FAULT in the environment says where, what, and on which rank. `python -m tests.support.faults ARGS` is the real
command line, with that fault added.
"""

import json
import os
import signal
import time
from dataclasses import asdict, dataclass
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

import psutil


@dataclass
class Fault:
    at: str
    """step, checkpoint, upload or manifest."""

    do: str
    marker: str
    """A file that is created when the fault fires. Unless `times` is more, it fires once over all attempts."""

    after: int = 0
    """How many such moments to let pass, in each process."""

    stage: str = "finetune-predictor"
    rank: int = 0
    times: int = 1

    def environment(self):
        return {"FAULT": json.dumps(asdict(self))}

    def fired(self):
        return len(Path(self.marker).read_text()) if Path(self.marker).exists() else 0

    def strikes(self):
        self.after -= 1
        if self.after >= 0 or int(os.environ.get("RANK", 0)) != self.rank or self.fired() >= self.times:
            return False
        Path(self.marker).write_text("x" * (self.fired() + 1))
        return True

    def act(self):
        launcher = psutil.Process().parent()
        if self.do == "kill":
            os.kill(os.getpid(), signal.SIGKILL)
        elif self.do == "kill launcher":
            launcher.kill()
        elif self.do == "stop the flow and go on for long":
            launcher.parent().terminate()
        elif self.do.endswith(" flow"):
            launcher.parent().send_signal(signal.Signals[self.do.split()[0]])
            while not _WORLDS[0].stop_requested:  # so that the run cannot finish before the signal arrives
                time.sleep(0.05)
            return
        elif self.do == "raise":
            raise ValueError("planted on purpose")
        elif self.do == "allocate":
            import torch

            torch.empty(2**60, dtype=torch.uint8)
        time.sleep(600)  # "hang", and whoever is waiting to be killed


_WORLDS = []


def _before(owner, name, fault, when=lambda *_: True):
    original = getattr(owner, name)

    def faulty(*args, **kwargs):
        if when(*args) and fault.strikes():
            fault.act()
        return original(*args, **kwargs)

    setattr(owner, name, faulty)


def _fault():
    return Fault(**json.loads(os.environ["FAULT"])) if "FAULT" in os.environ else None


def faulty_entry(job, world):
    """Runs in the worker, in place of the stage's function."""
    import torch

    from stagetune.training.store import bundle

    fault = _fault()
    _WORLDS.append(world)
    if fault.at == "checkpoint":  # its files are written, and its index is not
        _before(bundle, "seal", fault)
    elif fault.do == "nan":
        backward = torch.Tensor.backward
        torch.Tensor.backward = lambda loss: backward(loss * float("nan") if fault.strikes() else loss)
    else:  # between the forward and the backward pass
        _before(torch.Tensor, "backward", fault)
    resolve_name(job.digests["real entry"])(job, world)


def launch_with_fault(spec, emit):
    from stagetune.tasks.runtime.launch.launcher import launch

    fault = _fault()
    if fault and fault.at in ("step", "checkpoint") and spec.stage == fault.stage:
        digests = {**spec.digests, "real entry": spec.entry}
        spec = spec.model_copy(update={"entry": "tests.support.faults:faulty_entry", "digests": digests})
    launch(spec, emit)


def killed_and_resumed(config, stage, after, *overrides):
    """The second of two runs. In the first, that stage is under torchrun, and gets a SIGKILL after so many steps."""
    import pytest

    from stagetune import StagetuneError
    from tests.support import runs

    def launcher(spec, emit):
        (launch_with_fault if spec.stage == stage else runs.launch_inline)(spec, emit)

    fault = Fault("step", "kill", str(config.with_name("fired")), after, stage)
    with patch.dict(os.environ, fault.environment()), pytest.raises(StagetuneError, match="killed by SIGKILL"):
        runs.run_inline(config, "runtime.retries=0", *overrides, launcher=launcher)
    resumed = runs.run_inline(config, *overrides)
    assert runs.ran(resumed)[0] == stage
    assert 0 < runs.stage(resumed, stage).resumed_from_step <= after
    return resumed


def main():
    from stagetune.cli import main as cli
    from stagetune.tasks.runtime.drivers import finetune
    from stagetune.tasks.runtime.launch import torchrun
    from stagetune.training.report import page
    from stagetune.training.store.storage import LocalStorage, RemoteStorage

    finetune.launch = launch_with_fault
    fault = _fault()
    if fault:
        page.loss_curves = lambda *_: None  # importing matplotlib and drawing are a fifth of such a run
        if fault.do == "stop the flow and go on for long":
            torchrun.SHUTDOWN_SECONDS = 10
    if fault and fault.at in ("upload", "manifest"):
        for storage in (LocalStorage, RemoteStorage):
            method = "push" if fault.at == "upload" else "create"
            _before(storage, method, fault, lambda _, path, *__: path.startswith(f"artifacts/{fault.stage}/"))
    cli.main()


if __name__ == "__main__":
    main()
