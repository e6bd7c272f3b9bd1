"""Makes a target of each KernelBench problem, and runs it on the meta device, which allocates nothing.

python benchmarks/suite_imports.py PATH/TO/KernelBench [LEVEL ...]
"""

import runpy
import sys
import tempfile
from pathlib import Path

import torch

from ratchet.tools.projects.adapter import Request
from ratchet.tools.projects.registry import derive
from ratchet.tools.projects.writing import write_target


def outline(values: list[object]) -> list[object]:
    return [(value.shape, value.dtype) if isinstance(value, torch.Tensor) else value for value in values]


def check(problem: Path, folder: Path) -> None:
    """The task's arguments and result must be those that the problem file itself gives."""
    write_target(derive(Request(problem)), folder)
    sys.modules.pop("model", None)
    sys.path[0] = str(folder)
    task, stated = runpy.run_path(str(folder / "task.py")), runpy.run_path(str(problem))
    task["make_inputs"].__globals__["varied"] = torch.Tensor.detach  # it looks at values, and there are none
    with torch.device("meta"):
        inputs = stated["get_inputs"]()
        expected = stated["Model"](*stated["get_init_inputs"]())(*inputs)
        arguments = task["make_inputs"](task["SHAPES"][0], "meta")
        assert outline(arguments[3:]) == outline(inputs)
        assert outline([task["run"](*arguments), task["reference"](*arguments)]) == outline([expected] * 2)


def main() -> None:
    checkout, *levels = sys.argv[1:]
    problems = [file for level in levels or "12" for file in sorted(Path(checkout).rglob(f"level{level}/*.py"))]
    failed = 0
    for problem in problems:
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(problem, Path(folder))
            except Exception as error:
                failed += 1
                print(f"{problem}: {error!r}")
    print(f"{len(problems) - failed} of {len(problems)} problems import, with their stated shapes and types.")
    sys.exit(bool(failed or not problems))


if __name__ == "__main__":
    main()
