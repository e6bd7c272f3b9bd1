"""The tool that runs a proposer's own Python beside the draft."""

from pydantic import Field

from .context import ToolContext
from .tool import Arguments

MAX_CODE_CHARACTERS = 100_000
MAX_OUTPUT_CHARACTERS = 12_000
NO_MEASUREMENT = "[This is the script's own output, and no measurement: none of it counts toward a verdict.]"


class RunScript(Arguments):
    code: str = Field(min_length=1, max_length=MAX_CODE_CHARACTERS)
    """A Python program. `torch`, `device` and the task's `SHAPES`, `make_inputs`, `run` and, if it has one,
    `reference` are already defined, as in `print(run(*make_inputs(SHAPES[0], device)).stride())`. It can import the
    draft's modules."""
    seconds: int = Field(60, ge=1)
    """Its time limit, compiling included. The target's own timeout caps it."""


def run_script(context: ToolContext, arguments: RunScript) -> str:
    """Runs Python on the device, in a throwaway copy of your draft, and returns all that it and its kernels printed.
    Use it to look at strides or values, to read a library's source, or to try a snippet before you build on it. It
    sees no hidden case, and keeps no file. Other work may share the device, so time the draft with bench."""
    result = context.evaluator.run_script(context.draft, arguments.code, arguments.seconds)
    lines = [_without_middle(result.output.strip("\n")) or "The script printed nothing."]
    if result.failure:
        lines.append(f"The script {result.failure}.")
    return "\n".join([*lines, NO_MEASUREMENT])


def _without_middle(output: str) -> str:
    if len(output) <= MAX_OUTPUT_CHARACTERS:
        return output
    half = MAX_OUTPUT_CHARACTERS // 2
    return f"{output[:half]}\n[The middle is cut. Print less.]\n{output[-half:]}"
