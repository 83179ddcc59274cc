import subprocess
import sys

PROGRAM = """
import sys, torch
from torch.utils.checkpoint import checkpoint
from moduleprofiler import ModuleProfiler, count

class Model(torch.nn.Linear):
    def forward(self, x):
        return torch.compile(super().forward)(checkpoint(super().forward, x, use_reentrant=False))

count(torch.nn.Linear(4, 4), torch.ones(3, 4))
seen, real = [], torch.is_autocast_enabled

class Spy:
    def find_spec(self, name, *rest):
        if name == "torch._dynamo.eval_frame":
            seen.append(torch.is_autocast_enabled is real)

is_imported = "torch._dynamo" in sys.modules
sys.meta_path.insert(0, Spy())
report = ModuleProfiler(target="cuda").profile(Model(4, 4), torch.ones(3, 4))
assert [record["operator"] for record in report.data.operators] == ["aten::addmm"]
assert report.macs == 2 * 3 * 4 * 4 and seen == [True] * (not is_imported)
compiled = []
torch.compile(lambda x: x + 1, backend=lambda graph, _: compiled.append(1) or graph)(torch.ones(1))
assert compiled
print(is_imported)
"""


def test_the_compiler_is_imported_only_on_need_and_out_of_sight():
    done = subprocess.run([sys.executable, "-c", PROGRAM], capture_output=True, text=True)
    assert (done.returncode, done.stdout.strip()) == (0, "False"), done.stderr
