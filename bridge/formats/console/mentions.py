"""What any job may mention in passing: its machines, as nvidia-smi, NCCL or a launcher print them, and its output."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import partial

from bridge.formats.console.draft import Draft
from bridge.formats.console.grammar import Found, Grammar, rule
from bridge.formats.console.transcript import Transcript
from bridge.parsing.limits import MIB

_VERSION = r"\d[\w.+-]{0,40}"
_GPU_ROW = re.compile(r"\| {1,4}\d{1,2} {2}(\S.{0,60}?) {1,30}(?:On|Off) {0,3}\| +[\dA-Fa-f]{4,8}:")
_MEMORY_ROW = re.compile(r"MiB */ *(\d{1,7})MiB")
_PACKAGES_BY_LABEL = {
    "PyTorch version": "torch",
    "CUDA used to build PyTorch": "cuda",
    "Python version": "python",
    "torch version": "torch",
    "torch cuda version": "cuda",
    "deepspeed info": "deepspeed",
    "Jax Version": "jax",
}
_MOST_OUTPUTS = 20
_PATH = r"[^\s'\"`,;()\[\]{}]{1,400}"
_OUTPUT_SETTING = (
    r"(?<![a-z])(?:(?:output|out|save|log|logging|tensorboard|tb|checkpoint|ckpt|work|run|exp|results?)[-_ ]?"
    r"(?:dir|directory|folder|path)|dump[-_]folder|(?:--|  )save)[\"']?(?: \.{3,60})?(?: ?[=:] ?| )"
)
_WRITING = r"\b(?:[Ss]av|[Ww]rit|[Ll]ogg)(?:ed|ing|ten)\b[^/]{0,80}? (?:to|at|in|into):? "


def add_gpus(job: Draft, name: str | None, count: int | None = None, memory_bytes: int | None = None) -> None:
    """Fills in only what is still unknown. A name that a table has cut short is ignored."""
    hardware = job.facts.hardware
    hardware.accelerator = "gpu"
    hardware.gpu_name = hardware.gpu_name or (name if name and not name.endswith("...") else None)
    hardware.gpu_count = hardware.gpu_count or count
    hardware.gpu_memory_bytes = hardware.gpu_memory_bytes or memory_bytes


class Machines(Grammar):
    def __init__(self, log: Transcript) -> None:
        super().__init__(log)
        self._hosts: dict[Draft, dict[int, dict[int, str]]] = defaultdict(partial(defaultdict, dict))
        """For each size of an NCCL group, the host of each rank."""
        self._cuda_of_driver: dict[Draft, str] = {}

    @rule(
        "NVIDIA-SMI",
        rf"NVIDIA-SMI .{{0,60}}(?:Driver|KMD) Version: ({_VERSION}) +(?:CUDA (?:UMD )?Version: ({_VERSION}) +)?",
    )
    def banner(self, found: Found) -> None:
        """It shows one node's GPUs, so they are counted within one banner."""
        job = self.log.may_begin()
        job.facts.hardware.gpu_driver = job.facts.hardware.gpu_driver or found[1]
        if found[2]:
            self._cuda_of_driver.setdefault(job, found[2])
        self.log.listen(self._line_of_banner, job, [], [])

    def _line_of_banner(self, job: Draft, names: list[str], gpus: list[tuple[str, int]], line: str) -> bool:
        if row := _GPU_ROW.match(line):
            names.append(row[1])
        elif len(gpus) < len(names) and (memory := _MEMORY_ROW.search(line)):
            gpus.append((names[-1], int(memory[1]) * MIB))
        goes_on = line.startswith(("|", "+")) and "Processes:" not in line
        if not goes_on and gpus:
            name, memory_bytes = gpus[0] if len(set(gpus)) == 1 else (None, None)
            add_gpus(job, name, len(gpus), memory_bytes)
        return goes_on

    @rule("GPU 0: ", r"(?:^|: )GPU 0: ((?:NVIDIA|Tesla|Quadro|GeForce|AMD|A100)[^(]{0,60})")
    def gpu_list(self, found: Found) -> None:
        """By `nvidia-smi -L`, or by `collect_env`."""
        self.log.listen(self._line_of_list, self.log.job, [found[1].strip()])

    def _line_of_list(self, job: Draft, names: list[str], line: str) -> bool:
        more = re.match(rf"GPU {len(names)}: ([^(]{{1,60}})", line)
        if more:
            names.append(more[1].strip())
        elif not line.lstrip().startswith("MIG"):
            add_gpus(job, names[0] if len(set(names)) == 1 else None, len(names))
        return bool(more) or line.lstrip().startswith("MIG")

    @rule("GPU models and configuration: ", r"GPU models and configuration: (?!GPU 0|Could not|No )(\w.{1,60})$")
    def only_gpu(self, found: Found) -> None:
        add_gpus(self.log.job, found[1].strip())

    @rule("memory.total [MiB]", r"^(?:[a-z_.]{1,40}(?: \[[\w%]{1,6}\])?(?:, |$)){2,20}$")
    def gpu_query(self, found: Found) -> None:
        """By `nvidia-smi --query-gpu`, as CSV."""
        self.log.listen(self._row_of_query, self.log.job, found[0].split(", "), [])

    def _row_of_query(self, job: Draft, columns: list[str], rows: list[dict[str, str]], line: str) -> bool:
        cells = dict(zip(columns, line.split(", "), strict=False))
        memory = re.fullmatch(r"(\d{1,7})( MiB)?", cells.get("memory.total [MiB]", ""))
        if memory:
            rows.append(cells)
            add_gpus(job, cells.get("name"), memory_bytes=int(memory[1]) * MIB)
        elif rows and "timestamp" not in columns:  # with one, the rows are samples over time
            add_gpus(job, None, len({cells.get("index", at) for at, cells in enumerate(rows)}))
        return bool(memory) and len(rows) < 100

    @rule("Nvidia driver version: ", rf"Nvidia driver version: ({_VERSION})$")
    def driver(self, found: Found) -> None:
        self.log.job.facts.hardware.gpu_driver = found[1]

    @rule(
        ("torch version", "build PyTorch", "Python version: ", "cuda version ...", "deepspeed info ...", "Jax Version"),
        rf"(?:^|[:\]] )({'|'.join(_PACKAGES_BY_LABEL)})(?::| \.{{3,40}}) ({_VERSION})(?:$|[ ,])",
    )
    def version(self, found: Found) -> None:
        self.log.job.facts.software.setdefault(_PACKAGES_BY_LABEL[found[1]], found[2])

    @rule("NCCL version ", r"NCCL version (\d{1,3}\.\d{1,3}\.\d{1,3}(?:\+[a-z]{3,4}\d{1,2}\.\d)?)(?:$|\s)")
    def nccl(self, found: Found) -> None:
        self.log.job.facts.software.setdefault("nccl", found[1])

    @rule(
        " nranks ",
        r"([\w.-]{1,100}):\d{1,10}:\d{1,10} \[\d{1,3}\] NCCL INFO [^:]{0,80}? rank (\d{1,7}) nranks (\d{1,7}) ",
    )
    def nccl_rank(self, found: Found) -> None:
        self._hosts[self.log.job][int(found[3])].setdefault(int(found[2]), found[1])

    @rule("NCCL INFO Using network ", r"NCCL INFO Using network ([A-Za-z][A-Za-z_ ]{0,30})$")
    def network(self, found: Found) -> None:
        self.log.job.facts.tags.setdefault("hardware.network", found[1])

    @rule(("dist_world_size=", ", MEMBER: "), r"(?:dist_world_size=|GLOBAL_RANK: \d{1,7}, MEMBER: \d{1,7}/)(\d{1,7})$")
    def world_size(self, found: Found) -> None:
        self.log.job.facts.hardware.world_size = int(found[1]) or None

    @rule(
        ("nnodes", "num_nodes: "), r"(?:\] nnodes=|--nnodes[= ]|SLURM_NNODES=|^ {2,20}num_nodes: )(\d{1,6})(?:$|[, ])"
    )
    def nodes(self, found: Found) -> None:
        self.log.job.facts.hardware.nodes = int(found[1]) or None

    @rule("GPU available: True", r"GPU available: True \(cuda\), used: True")
    def uses_gpus(self, found: Found) -> None:
        add_gpus(self.log.job, None)

    @rule("StreamExecutor", r"StreamExecutor (?:device )?[(\[]\d{1,2}[)\]]: ([^,]{1,60}), Compute Capability")
    def gpu_of_xla(self, found: Found) -> None:
        add_gpus(self.log.job, found[1])

    @rule("has a total capac", r"GPU \d{0,2} ?has a total capaci?ty of (\d{1,4}\.\d\d) GiB")
    def capacity(self, found: Found) -> None:
        add_gpus(self.log.job, None, memory_bytes=round(float(found[1]) * 1024 * MIB))

    @rule("SLURM_JOB", r"\bSLURM_JOB_?ID[=:] ?(\d{1,20})(?:$|\s)")
    def job_id(self, found: Found) -> None:
        self.log.job.info.id = self.log.job.info.id or found[1]

    def complete(self, job: Draft) -> None:
        """Adds what can be worked out only when the whole job has been read."""
        hardware, groups = job.facts.hardware, self._hosts.get(job)
        if job in self._cuda_of_driver:
            job.facts.software.setdefault("cuda_of_driver", self._cuda_of_driver[job])
        if groups:
            hardware.world_size = hardware.world_size or max(groups)  # smaller groups print their own sizes
            if len(hosts := groups.get(hardware.world_size, {})) == hardware.world_size:
                hardware.nodes = hardware.nodes or len(set(hosts.values()))
        # A job may use fewer GPUs than it sees.
        if hardware.gpu_count and hardware.world_size and hardware.nodes and hardware.world_size % hardware.nodes == 0:
            hardware.gpu_count = min(hardware.gpu_count, hardware.world_size // hardware.nodes)
        if job.facts.tags.get("hardware.network") == "Socket" and (hardware.nodes or 1) > 1:
            job.facts.notes.append("NCCL joined the nodes by plain sockets, which is slow")


class Mentions(Grammar):
    """The paths that a job says it writes to."""

    @rule(
        ("dir", "folder", "path", "save", "saving", "writ", "logged", "logging"),
        rf"(?:{_OUTPUT_SETTING}|{_WRITING})[\"'`]?({_PATH})",
    )
    def output(self, found: Found) -> None:
        outputs, path = self.log.job.info.outputs, found[1].rstrip(".")
        is_a_path = "/" in path or ("dir" in found[0] and path[:1].isalpha() and path not in ("None", "null"))
        if is_a_path and len(outputs) < _MOST_OUTPUTS and path not in outputs:
            outputs.append(path)
