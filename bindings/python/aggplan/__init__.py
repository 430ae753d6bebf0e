"""Aggregates many tensors into one, within a memory budget.

>>> import numpy as np, aggplan
>>> aggplan.run("median", np.array([[1.0, 10], [2, 20], [900, -900]]))["result"]
array([ 2., 10.])
"""

from ._arrivals import Arrivals
from ._errors import (
    BudgetError,
    ClusterError,
    Error,
    FileError,
    InputError,
    JobWarning,
    NonFiniteError,
    ParameterError,
    ProgramError,
    RangeError,
    RequireError,
    RowError,
    StalePinError,
    WaitTimeoutError,
)
from ._native import VERSION as __version__
from ._outputs import Outputs
from ._plan import Plan, optimize, run
from ._program import Program
from ._runtime import Claim, Runtime, Status

__all__ = [
    "Arrivals",
    "BudgetError",
    "Claim",
    "ClusterError",
    "Error",
    "FileError",
    "InputError",
    "JobWarning",
    "NonFiniteError",
    "Outputs",
    "ParameterError",
    "Plan",
    "Program",
    "ProgramError",
    "RangeError",
    "RequireError",
    "RowError",
    "Runtime",
    "StalePinError",
    "Status",
    "WaitTimeoutError",
    "__version__",
    "optimize",
    "run",
]
