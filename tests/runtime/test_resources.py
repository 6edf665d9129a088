import pytest
import torch

from lfr.core.errors import Skipped
from lfr.runtime import resources
from lfr.runtime.resources import CPU, memory_of, select_device


@pytest.mark.parametrize(
    ("own", "files", "env", "megabytes"),
    [
        ("0::/a/b", {"a/b/memory.max": "max", "a/memory.max": 5 * 2**20}, {}, 5),
        ("4:memory:/job\n0::/", {"memory/job/memory.limit_in_bytes": 7 * 2**20}, {}, 7),
        ("0::/", {}, {"SLURM_MEM_PER_CPU": "3", "SLURM_CPUS_ON_NODE": "4"}, 12),
        ("0::/", {}, {"SLURM_MEM_PER_NODE": "9"}, 9),
    ],
)
def test_the_memory_of_a_job(tmp_path, monkeypatch, own, files, env, megabytes):
    for name, content in (files | {"own": own}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(f"{content}\n")
    monkeypatch.setattr(resources, "CGROUPS", tmp_path)
    monkeypatch.setattr(resources, "OWN_CGROUPS", tmp_path / "own")
    for name, value in env.items():
        monkeypatch.setenv(name, value)
    assert memory_of(CPU) == megabytes * 2**20


def test_a_gpus_work_must_fit_on_its_host_too(monkeypatch):
    gpu = torch.device("cuda", 0)
    monkeypatch.setattr(resources, "gpu_memory", lambda device: 40 * 2**20)
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "3")
    assert memory_of(gpu) == 6 * 2**20
    resources.require_memory(6 * 2**20, gpu, "It")
    with pytest.raises(Skipped, match=r"beside the GPU's memory.*cpu has"):
        resources.require_memory(7 * 2**20, gpu, "It")
    with pytest.raises(Skipped, match="cuda:0 has"):
        resources.require_memory(41 * 2**20, gpu, "It")


def test_gpus_are_handed_to_workers_in_turn(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 2)
    assert [select_device("auto", worker).index for worker in range(3)] == [0, 1, 0]
    assert select_device("cuda:1", 0).index == 1
