"""The typed tools that a proposer has. It has no shell."""

from .editing import apply_patch, submit
from .isa import isa
from .measuring import bench, profile, run_op_test, tune
from .reading import read_kernel, search_history
from .tool import MalformedCall, Tool

FUNCTIONS = (read_kernel, run_op_test, bench, profile, isa, search_history, tune, apply_patch, submit)
TOOLS = {function.__name__: Tool(function) for function in FUNCTIONS}


def find_tool(name: str) -> Tool:
    if name not in TOOLS:
        raise MalformedCall(f"There is no tool named {name}. The tools are: {', '.join(TOOLS)}.")
    return TOOLS[name]
