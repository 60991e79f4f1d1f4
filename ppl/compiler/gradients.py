"""The part of the compiler that only gradients need. It is imported at their first use."""

from ppl.compiler._gradients import controls
from ppl.compiler._gradients.evaluator import (
    NO_ROWS,
    CompiledDensity,
    Evaluator,
    evaluate,
    evaluate_rows,
    log_density_in,
)
from ppl.compiler._gradients.program import KernelPlan
from ppl.compiler._purposes.density import (
    FEWER_NANS,
    MORE_NANS,
    NO_SPREAD,
    NOT_CONTINUOUS,
    DensitySite,
    family_label,
)
from ppl.compiler._staging.plans import Density
