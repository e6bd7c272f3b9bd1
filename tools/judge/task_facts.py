"""What the oracle reports about a task during preflight."""

from typing import Literal

from pydantic import BaseModel, Field, PositiveFloat, ValidationInfo, field_validator

from ratchet.memory.records import NumericalError, Shape
from ratchet.tools.worker.protocol import Placement

SHAPES_EXAMPLE = '[{"rows": 128, "cols": 4096}]'


class Declarations(BaseModel):
    """What `task.py` defines. For a function, it holds only whether there is one that can be called."""

    shapes: list[Shape] = Field(alias="SHAPES", min_length=1, examples=[SHAPES_EXAMPLE])
    hidden_shapes: list[Shape] = Field([], alias="HIDDEN_SHAPES", examples=[SHAPES_EXAMPLE])
    weights: list[PositiveFloat] | None = Field(None, alias="WEIGHTS", examples=["[1] * len(SHAPES)"])
    make_inputs: Literal[True] = Field(examples=["def make_inputs(shape, device): return (torch.randn(...),)"])
    run: Literal[True] = Field(examples=["def run(x): return kernel.softmax(x)"])
    reference: bool = False
    canonical: bool = False
    compare: bool = False

    @field_validator("weights")
    @classmethod
    def _one_per_shape(cls, weights: list[float] | None, info: ValidationInfo) -> list[float] | None:
        shapes = info.data.get("shapes")  # absent if they are wrong themselves
        if weights is not None and shapes is not None and len(weights) != len(shapes):
            raise ValueError("there must be one weight for each shape")
        return weights

    @property
    def hidden_shape_indices(self) -> range:
        """The values of `Case.shape` that stand for HIDDEN_SHAPES, which are numbered after SHAPES."""
        return range(len(self.shapes), len(self.shapes) + len(self.hidden_shapes))


class ShapeSurvey(BaseModel):
    """What one shape's arguments are like."""

    dtypes: list[str]
    tensors: list[str]
    """A description of each tensor argument."""
    float_sizes: list[int]
    """The number of elements in each floating-point argument."""
    wide_floats: bool
    """Whether one of those has 32 bits or more."""
    integers: bool
    """Whether the seed changes any tensor of integers, bools or packed data."""
    placements: dict[Placement, list[int]]
    """The positions of the tensor arguments that each placement would change."""
    differentiable: bool
    """Whether the original has a backward pass to some argument."""
    random: bool
    """Whether a call draws random numbers."""
    size: int
    """The bytes of the arguments and outputs."""
    draw_seconds: float
    """How long it takes to make the arguments."""
    constants: list[str]
    """Descriptions of the values that stay the same from seed to seed."""

    @property
    def floats(self) -> list[int]:
        """The positions of the floating-point arguments among themselves, largest first."""
        return sorted(range(len(self.float_sizes)), key=lambda position: -self.float_sizes[position])


class OriginalOutcome(BaseModel):
    """How the original did on one case."""

    error: NumericalError
    bound: NumericalError
    """The error that a candidate would be allowed."""
    floor: NumericalError
    """The error that is always allowed in results of these types."""
    well_rounded: bool
    """Whether the error is within the floor or, if that was asked, no more than rounding in fp32 can cause there."""
    argument_extents: list[int]
    """The sizes of all axes of all tensor arguments."""
    extents: list[int]
    """The sizes of all axes of all results."""
    finite: bool
    repeatable: bool
    fooled_by: list[str]
    """The trivial outputs, such as zeros, that would pass for the right one."""
