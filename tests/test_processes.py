"""Kernels behave in any process: forked, spawned, threaded, and with any compiler."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from operators import Affine, Mul

from mobula_ops._kernels.threads import cpu_quotas

TEAM = '''
import numpy as np, mobula
kernels = mobula.load_source("""
MOBULA_KERNEL team_kernel(int n, int* size) {
  __syncthreads();
  parfor(n, [&](int i) { if (i == 0) size[0] = get_num_threads(); });
}""")
def team(array=None):
    array = np.zeros(1, np.int32) if array is None else array
    kernels.team(1000, array)
    return int(array[0])
'''
AUTOMATIC = {"MOBULA_NUM_THREADS": None, "OMP_NUM_THREADS": None}


@pytest.fixture(autouse=True)
def team_module(write):
    write("team.py", TEAM)


@pytest.mark.parametrize(("method", "size"), [("fork", 1), ("spawn", 3), ("forkserver", 1)])
def test_a_pool_runs_kernels_after_the_parent_has(python, method, size):
    code = f"""
        import multiprocessing
        from team import team
        if __name__ == "__main__":
            before = team()
            with multiprocessing.get_context("{method}").Pool(2) as pool:
                print(before, pool.map(team, [None] * 2), team())
    """
    assert python(code, env={"MOBULA_NUM_THREADS": 3}) == f"3 {[size] * 2} 3"


@pytest.mark.needs("torch")
@pytest.mark.parametrize("imports", ["before the fork", "in the worker"])
def test_dataloader_workers_run_kernels_after_torch_has_used_its_threads(python, imports):
    code = f"""
        import torch
        torch.set_num_threads(2)
        torch.ones(1 << 22).exp().sum()
        {"import team" * (imports == "before the fork")}

        def work(batch):
            from team import team
            return team()

        options = dict(num_workers=2, collate_fn=work, multiprocessing_context="fork")
        print(list(torch.utils.data.DataLoader(range(3), **options)))
    """
    assert python(code, env={"MOBULA_NUM_THREADS": 2}) == "[1, 1, 1]"


def test_a_child_forked_in_the_middle_of_a_build_can_use_the_same_kernel(python, tmp_path):
    code = """
        import glob, os, threading, time
        from team import team
        builder = threading.Thread(target=team)
        builder.start()
        while not glob.glob(os.environ["MOBULA_CACHE_DIR"] + "/*/builds/*/*/mobula_include"):
            time.sleep(0.005)
        time.sleep(0.2)
        if (child := os.fork()) == 0:
            os._exit(team())
        print(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
    """
    assert python(code, env={"MOBULA_CACHE_DIR": tmp_path / "cache"}) == "1"


def test_threads_can_call_one_operator_at_once(framework):
    def work(k):
        x = np.full(5000, k, np.float32)
        if "mxnet" in framework.name:  # Its own autograd is not safe in several threads.
            return set(Mul(framework.array(x), framework.array(x + 1)).asnumpy()), {k + 1}
        (y,), (da, _) = framework.differentiate(Mul, [x, x + 1])
        return set(y), set(da)

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == [({k * (k + 1)}, {k + 1}) for k in range(200)]


def test_threads_that_share_a_numpy_instance_each_get_their_own_gradient():
    instance = Affine[np.ndarray]()

    def work(k):
        instance(np.ones(20000), np.full(20000, float(k)))
        return instance.backward()[0][0]

    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(work, range(200))) == list(range(200))


def test_exit_is_clean_every_time(python):
    code = "from team import team; print(team())"
    assert {python(code, env={"MOBULA_NUM_THREADS": 4}) for _ in range(10)} == {"4"}


def test_loading_a_kernel_leaves_subnormals_alone(python):
    assert python("from team import team; team(); x = 5e-324; print(x + x)") == "1e-323"


def test_the_thread_count_follows_the_setting_then_omp_then_the_cpus(python):
    code = """
        import os
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
        from team import team, mobula
        first = team()
        mobula.config.HOST_NUM_THREADS = 6
        print(first, team())
    """
    assert python(code, env=AUTOMATIC) == "1 6"
    assert python(code, env={**AUTOMATIC, "OMP_NUM_THREADS": "3,2"}) == "3 6"
    assert python(code, env={"MOBULA_NUM_THREADS": 5, "OMP_NUM_THREADS": 3}) == "5 6"


def test_a_containers_cpu_quota_limits_the_threads(write):
    root = write("cgroup/cpu.max", "max 100000").parent
    write("cgroup/jobs/cpu.max", "250000 100000")
    write("cgroup/cpu/cpu.cfs_quota_us", "-1")
    write("cgroup/cpu/cpu.cfs_period_us", "100000")
    assert cpu_quotas(root, write("membership", "0::/jobs/mine\n")) == [3]


@pytest.mark.needs("torch")
@pytest.mark.parametrize(
    "compiler", ["g++", pytest.param("clang++", marks=pytest.mark.needs("clang++"))]
)
def test_torchs_thread_count_applies_to_its_tensors_alone(python, compiler):
    if compiler == "clang++" and os.path.exists(f"{sys.prefix}/lib/libomp.so"):
        pytest.skip("conda's torch has its own libomp, which refuses to run beside clang's")
    code = """
        import torch
        from team import team, mobula
        torch.set_num_threads(5)
        tensor = torch.zeros(1, dtype=torch.int32)
        print(team(tensor), team(), int(torch.ones(1 << 22).sum()))
        mobula.config.HOST_NUM_THREADS = 2
        print(team(tensor))
    """
    env = {**AUTOMATIC, "OMP_NUM_THREADS": 3, "CXX": compiler}
    assert python(code, env=env).split() == ["5", "3", str(1 << 22), "2"]


def test_a_compiler_without_openmp_gives_one_thread_and_one_warning(python, write):
    compiler = write("cxx", '#!/bin/sh\ncase "$*" in *-fopenmp*) exit 1;; esac\nexec g++ "$@"\n')
    compiler.chmod(0o755)
    code = """
        from team import team, mobula
        print(team(), mobula.load_source("MOBULA_FUNC int f() { return USING_OPENMP; }").f())
    """
    for _ in ("cold", "warm"):
        assert python(code, env={"CXX": compiler, "MOBULA_NUM_THREADS": 4}) == "1 0"
        assert python.stderr.count("has no OpenMP") == 1


def test_import_loads_no_framework_and_compiles_nothing(python, tmp_path):
    code = """
        import sys, mobula
        mobula.op.load("ROIAlign")
        print([m for m in ("torch", "mxnet", "jinja2", "cffi") if m in sys.modules])
    """
    assert python(code, env={"MOBULA_CACHE_DIR": tmp_path / "cache", "PATH": os.devnull}) == "[]"
    assert not (tmp_path / "cache").exists()
