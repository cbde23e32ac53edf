"""A training that dies: python -m tests.training.dying FRAMEWORK HOW STEP [plain]. It prints each loss that it logs."""

import os
import signal
import sys

framework, how, last_step, *plain = sys.argv[1:]
signal.signal(signal.SIGINT, signal.default_int_handler)  # a test runner in the background ignores it


def perhaps_die(step):
    if step == int(last_step):
        if how == "exception":
            raise RuntimeError("the loss is not finite")
        os.kill(os.getpid(), getattr(signal, how))


if framework == "huggingface":
    from transformers import TrainerCallback

    from examples.train_huggingface import RunbridgeCallback, make_trainer

    class Dying(TrainerCallback):
        def on_step_begin(self, args, state, control, **_):
            if not state.global_step:
                perhaps_die(0)

        def on_log(self, args, state, control, logs, **_):
            print("logged", state.global_step, logs["loss"], flush=True)
            perhaps_die(state.global_step)

    make_trainer("out", [Dying(), *([] if plain else [RunbridgeCallback()])], logging_steps=1).train()
else:
    from lightning import Callback

    from examples.train_lightning import RunbridgeCallback, fit

    class Dying(Callback):
        def on_train_batch_start(self, trainer, *_):
            perhaps_die(trainer.global_step)

        def on_train_batch_end(self, trainer, module, outputs, *_):
            print("logged", trainer.global_step - 1, outputs["loss"].item(), flush=True)

    fit("out", [Dying(), *([] if plain else [RunbridgeCallback()])], log_every_n_steps=1)
