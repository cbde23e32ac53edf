"""Small console logs with invented numbers, in the words of each framework."""

from dataclasses import dataclass, field

STEPS = range(1, 6)


def loss(step, scale=1.0):
    return round(scale * (2.0 + 7.31 / (step + 1.7)), 4)


def text(*parts):
    """Each part is a line, or several."""
    return "".join(f"{line}\n" for part in parts for line in ([part] if isinstance(part, str) else part))


def stamp(step):
    return f"2026-03-01 10:{step // 60:02}:{step % 60:02}"


def banner(name="NVIDIA H100 80GB HBM3", gpus=2):
    rule = "+" + "-" * 60 + "+"
    rows = (
        line
        for gpu in range(gpus)
        for line in (
            f"|   {gpu}  {name:<30} On  |   00000000:1{gpu}:00.0 Off |       0 |",
            "| N/A   30C    P0     70W /  700W |       4MiB /  81559MiB |      0%      Default |",
            rule,
        )
    )
    return [rule, "| NVIDIA-SMI 550.54.15   Driver Version: 550.54.15   CUDA Version: 12.4     |", *rows, ""]


def cancelled(cause="PREEMPTION", job=77, hour=11):
    cause = cause and f" DUE TO {cause}"
    return f"slurmstepd: error: *** JOB {job} ON node7 CANCELLED AT 2026-03-01T{hour}:00:00{cause} ***"


def traceback(error):
    return ["Traceback (most recent call last):", '  File "train.py", line 9, in <module>', "    main()", error]


OUT_OF_MEMORY = "torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB."
CHILD_FAILED = [
    "E0301 11:00:01.000000 5 api.py:869] failed (exitcode: 1) local_rank: 0 (pid: 12) of binary: python",
    *traceback("torch.distributed.elastic.multiprocessing.errors.ChildFailedError: "),
]


def megatron_start(**arguments):
    arguments = {"global_batch_size": 8, "lr": 0.0003, "tensor_model_parallel_size": 2, "train_iters": 30} | arguments
    return [
        "using world size: 8, data-parallel size: 2, context-parallel size: 1, tensor-model-parallel size: 2, "
        "pipeline-model-parallel size: 2",
        f"{'-' * 24} arguments {'-' * 24}",
        *(f"  {name} {'.' * (48 - len(name))} {value}" for name, value in arguments.items()),
        f"{'-' * 20} end of arguments {'-' * 21}",
    ]


def megatron_rows(steps, scale=1.0):
    return [
        f" [{stamp(step)}] iteration {step:8}/{30:8} | consumed samples: {8 * step:12} | elapsed time per "
        f"iteration (ms): "
        f"{250 + 900 * (step == 1):.1f} | learning rate: 3.000000E-04 | lm loss: {loss(step, scale):.6E} | "
        f"grad norm: {scale + 1 / (step + 2):.3f} |"
        for step in steps
    ]


def titan_row(step, value=None, prefix="[rank0]:"):
    return (
        f"{prefix}[titan] {stamp(step)},001 - root - INFO - \x1b[31mstep: {step:2}  \x1b[32mloss: "
        f"{value or loss(step):8.5f}  "
        f"\x1b[38;2;180;60;0mgrad_norm:  1.5000  \x1b[36mmemory: 6{step}.25GiB(77.00%)  \x1b[34mtps: 9,91{step}  "
        f"tflops: 1,035.21  mfu: {'N/A' if step == 1 else '41.00%'}\x1b[39m"
    )


def bar(step, total, speed="2.00s/it"):
    return f"\r{100 * step // total:3}%|██  | {step}/{total} [00:0{step % 10}<00:09, {speed if step else '?it/s'}]"


WIPE = f"\r{' ' * 44}\r"


def trainer_rows(steps, total=50, scale=1.0):
    """As version 5 prints them, with four digits."""
    return bar(0, total) + "".join(
        f"{bar(step - 1, total)}{bar(step, total)}{WIPE}"
        f"{{'loss': '{loss(step, scale):.4g}', 'learning_rate': '5e-05', 'epoch': "
        f"'{step / 100:.4g}'}}\n{bar(step, total)}"
        for step in steps
    )


def keras_epoch(epoch, style):
    final = f"loss: {loss(epoch)} - val_loss: {loss(epoch, 2)}"
    frames = {
        2: [" 1/10 [==>.......] - ETA: 4s - loss: 9.1234", "10/10 [==========] - ETA: 0s - loss: 8.1234"],
        3: [
            "\x1b[1m 1/10\x1b[0m ━━━━━ 2s 9ms/step - loss: 9.1234",
            "\x1b[1m10/10\x1b[0m ━━━━━ 0s 9ms/step - loss: 8.1234",
        ],
        "quiet": [],
    }[style]
    last = {2: "10/10 [==========] - 1s 9ms/step", 3: "10/10 ━━━━━ 1s 9ms/step", "quiet": "10/10 - 1s - 9ms/step"}[
        style
    ]
    return [f"Epoch {epoch}/5", "".join(f"\r{frame}{chr(8) * 30}" for frame in frames) + f"\r{last} - {final}"]


@dataclass
class Log:
    """What a log gives: `key` has `loss(step)` at each of `steps`."""

    text: str
    key: str = "loss"
    steps: list[int] = field(default_factory=lambda: list(STEPS))
    status: str = "finished"
    others: dict[str, list[int]] = field(default_factory=dict)
    """The steps of further keys."""
    tags: dict[str, object] = field(default_factory=dict)
    params: dict[str, object] = field(default_factory=dict)


LOGS = {
    "megatron": Log(
        text(
            banner(),
            megatron_start(
                data_path="['a', 'b']", empty="", a_name_that_is_too_long_to_have_any_dots_after_it_at_all=3
            ),
            megatron_rows(STEPS),
            "[Rank 0] (after 5 iterations) memory (MB) | allocated: 9.5 | max allocated: 10.0 | reserved: 11.0 | "
            "max reserved: 12.0",
            " validation loss at iteration 5 | lm loss value: 3.100000E+00 | lm loss PPL: 2.219795E+01 | ",
            f"[after training is done] datetime: {stamp(9)} ",
            "[2026-03-01 10:00:12,086] [INFO] [launch.py:315:sigkill_handler] Killing subprocess 48040",
        ),
        "lm loss",
        others={"lm loss validation": [5], "lm loss validation ppl": [5]},
        tags={
            "hardware.gpu.name": "NVIDIA H100 80GB HBM3",
            "hardware.gpu.count": 2,
            "hardware.gpu.memory_bytes": 81559 << 20,
            "hardware.gpu.driver": "550.54.15",
            "software.cuda_of_driver": "12.4",
            "sharding.devices": 8,
            "sharding.tensor_parallel": 2,
            "sharding.pipeline_parallel": 2,
            "sharding.data_parallel": 2,
            "global_batch_size": 8,
            "performance.step_seconds": 0.25,
            "performance.peak_memory_bytes": 12 << 20,
        },
        params={
            "lr": 0.0003,
            "data_path": ["a", "b"],
            "empty": "",
            "a_name_that_is_too_long_to_have_any_dots_after_it_at_all": 3,
        },
    ),
    "nemo 2": Log(
        text(
            "Initializing distributed: GLOBAL_RANK: 0, MEMBER: 1/16",
            (
                f"retraining/0 [default0]:Training epoch {step // 3}, iteration {step % 3}/5 | lr: 1e-05 | "
                f"global_step: {step} | "
                f"reduced_train_loss: {loss(step)} | train_step_timing in s: 1.5"
                + " | consumed_samples: 8"
                * (step > 1)
                for step in STEPS
            ),
        ),
        "reduced_train_loss",
        others={"consumed_samples": [2, 3, 4, 5]},
        tags={"hardware.world_size": 16, "performance.step_seconds": 1.5},
    ),
    "nemo 1": Log(
        text(
            f"DLL {stamp(0)}.5 - PARAMETER cfg/global_batch_size : 512  cfg/tensor_model_parallel_size : 4 ",
            (
                f"\rEpoch 0: :  {step}%|▌ | {step}/5 [00:41<13:13, reduced_train_loss=13.00, global_step={step}.000]"
                f"DLL {stamp(step)}.5 - {step} reduced_train_loss : {loss(step)}  global_step : {step}.0  epoch : 0 "
                for step in STEPS
            ),
            "`Trainer.fit` stopped: `max_steps=5` reached.",
        ),
        "reduced_train_loss",
        tags={"global_batch_size": 512, "sharding.tensor_parallel": 4},
    ),
    "torchtitan": Log(
        text(
            "[rank0]:[titan] - INFO - Building device mesh with parallelism: pp=2, dp_replicate=2, dp_shard=4, "
            "cp=1, tp=1, ep=2",
            "[rank0]:NCCL version 2.29.7+cuda13.1",
            "[rank0]:[titan] - INFO - CUDA capacity: NVIDIA B200 with 178.00GiB memory",
            "[rank0]:[titan] - INFO - \x1b[34mModel llama3 8B \x1b[31msize: 8,030,261,248 total parameters\x1b[39m",
            "[rank0]:[titan] - INFO - Trainer is initialized with local batch size 2, global batch size 16, "
            "total steps 5 (warmup 1)",
            (line for step in STEPS for line in (titan_row(step, -1), titan_row(step, prefix="[rank8]:"))),
            "[rank8]:[titan] - INFO - validate step:  5  loss:  3.2000  memory: 10.00GiB(5.00%)  tps: 1,000",
        ),
        others={"mfu": [2, 3, 4, 5], "validate/loss": [5]},
        tags={
            "parameters.total": 8_030_261_248,
            "sharding.devices": 16,
            "sharding.data_parallel": 8,
            "sharding.data_shards": 4,
            "sharding.expert_parallel": 2,
            "hardware.gpu.memory_bytes": 178 << 30,
            "software.nccl": "2.29.7+cuda13.1",
            "global_batch_size": 16,
            "performance.tokens_per_second_per_device": 9913.5,
            "performance.mfu": 41,
            "performance.peak_memory_bytes": 65.25 * 2**30,
        },
    ),
    "maxtext": Log(
        text(
            (
                f"I0301 10:00:00.000001 1371 pyconfig.py:554] Config param {setting}"
                for setting in (
                    "hardware: tpu",
                    "mesh_axes: ['data', 'fsdp', 'tensor']",
                    "rules: (('a', 'b'),)",
                    "steps: 6",
                )
            ),
            "I0301 10:00:00.1 1371 maxtext_utils.py:1] Num_devices: 8, shape (1, 4, 2)",
            "I0301 10:00:00.1 1371 max_utils.py:771] \tUsing (GB) 3.33 / 10.92 (30.494505%) on cuda:0",
            (
                f"I0301 10:00:0{step}.1 1371 metric_logger.py:207] completed step: {step}, seconds: 0.5{host}0, "
                f"Tokens/s/device: 700.000, loss: {loss(step)}, lm_loss: 1.000, perplexity: inf"
                for step in STEPS
                for host in (0, 1)
            ),
            "Completed eval step: 0, loss=7.000",
            "Completed eval after train step 5, loss=3.300",
        ),
        others={"eval/loss": [5]},
        tags={"hardware.accelerator": "gpu", "sharding.data_shards": 4, "performance.step_seconds": 0.5},
        params={"steps": 6, "rules": "(('a', 'b'),)"},
    ),
    "openpi": Log(
        text(
            "01:22:27.379 [I] Running on: node7     (26:train.py:196)",
            "01:23:19.812 [I] Progress on: -/30000 rate:- remaining:? elapsed:00:00 postfix:-",
            (f"\r\rStep {step}: grad_norm=1.7439, loss={loss(step)}, param_norm=1379.7463" for step in STEPS),
            cancelled("TIME LIMIT"),
        ),
        status="killed",
        tags={"exit.reason": "time_limit", "slurm.job_id": "77"},
    ),
    "trainer 4": Log(
        text(
            "\rMap: 100%|██| 800/800 [00:00<00:00, 999.00 examples/s]",
            bar(0, 5)
            + "".join(f"{bar(n, 5)}{{'loss': {loss(n)}, 'grad_norm': nan, 'epoch': 0.{n}}}\n" for n in STEPS)
            + f"{bar(0, 2)}\x1b[A{bar(2, 2)}{{'eval_loss': 3.5, 'epoch': 0.5}}",
            "{'train_runtime': 8.391, 'train_loss': 3.4, 'epoch': 0.5}",
        ),
        others={"eval_loss": [5], "grad_norm": list(STEPS), "train_runtime": [5]},
    ),
    "trainer that is faster than its bar": Log(
        bar(0, 5)
        + "".join(f"{WIPE}{{'loss': {loss(n)}, 'epoch': 0.{n}}}\n{bar(n, 5, '300.00it/s')}" for n in STEPS)
        + f"\n{bar(0, 2)}{WIPE}{{'eval_loss': 3.5, 'epoch': 0.5}}\n"
        + f"{bar(2, 2, '900.00it/s')}\n{bar(5, 5, '300.00it/s')}\n",
        status="killed",
        others={"eval_loss": [5]},
    ),
    "nanogpt": Log(
        text(
            "step 1: train loss 4.2000, val loss 4.3000",
            (f"iter {step}: loss {loss(step)}, time 120.50ms, mfu {-100 if step < 3 else 30:.2f}%" for step in STEPS),
        ),
        others={"mfu": [3, 4, 5], "train loss": [1], "val loss": [1]},
        tags={"performance.step_seconds": 0.1205, "performance.mfu": 30},
    ),
    **{
        f"keras {style}": Log(
            text('Model: "net"', " Total params: 1,234 (4.82 KB)", *(keras_epoch(epoch, style) for epoch in STEPS))
            + text("10/10 [==========] - 0s 3ms/step - loss: 7.7777"),
            others={"val_loss": list(STEPS)},
            tags={"parameters.total": 1234},
        )
        for style in (2, 3, "quiet")
    },
    "timm": Log(
        text(
            *(
                [
                    f"Train: {step // 3} [{step % 3:4}/3 ( 33%)]  Loss: {loss(step):9.6f} (6.9148)  Time: 0.200s, "
                    f" 231.91/s  "
                    "(4.416s,  231.91/s)  LR: 1.000e-04  Data: 2.432 (2.432)",
                    *[f"Test: [{n:4}/1]  Time: 2.906 (2.906)  Acc@1:  0.0000 ( 5.{n}000)" for n in (0, 1)]
                    * (step % 3 == 2),
                ]
                for step in STEPS
            ),
            "*** Best metric: 5.1 (epoch 0)",
        ),
        "Loss",
        others={"Test Acc@1": [0, 1]},
    ),
    "fairseq json": Log(
        text(
            (
                f'[{stamp(n)},000][train_inner][INFO] - {{"epoch": 1, "update": 0.{n}, "loss": "{loss(n)}", '
                f'"num_updates": "{n}"}}'
                for n in STEPS
            ),
            f'[{stamp(6)},000][valid][INFO] - {{"epoch": 1, "valid_loss": "3.3", "valid_num_updates": "5"}}',
        ),
        others={"valid_loss": [5]},
    ),
    "fairseq plain": Log(
        text(
            f"{stamp(0)} | INFO | fairseq_cli.train | {{'_name': None, 'optimization': {{'lr': [0.0005]}}}}",
            f"{stamp(0)} | INFO | fairseq.utils | rank   0: capabilities =  8.0  ; total memory = 40.000 GB ; "
            f"name = A100   ",
            (
                f"{stamp(n)} | INFO | train_inner | epoch 001:  {n} / 9 loss={loss(n)}, ppl=9.5, num_updates={n}"
                for n in STEPS
            ),
            f"{stamp(6)} | INFO | valid | epoch 001 | valid on 'valid' subset | loss 3.3 | num_updates 5",
            f"{stamp(7)} | INFO | fairseq_cli.train | done training in 7.0 seconds",
        ),
        others={"valid_loss": [5], "ppl": list(STEPS)},
        tags={"hardware.gpu.name": "A100", "hardware.gpu.memory_bytes": 40 << 30},
        params={"optimization.lr": [0.0005]},
    ),
    "home-made": Log(
        text(
            "Using 4 workers, batch size 32, lr 0.001",
            (f"{stamp(n)},123 INFO train.py:88] step {n}/5 loss={loss(n)} lr=1e-03 | 12.5 ms" for n in STEPS),
            "eval step 5: loss=3.25",
            "Saving best model at step 5 with loss 0.1234",
        ),
        others={"lr": list(STEPS), "eval/loss": [5]},
    ),
}
