"""Private: particle filters, as parts of samplers."""

from ppl.filtering._ahead import Recipe, one_step_ahead
from ppl.filtering._alignment import SAVED_ALIGNMENT, Alignment
from ppl.filtering._bank import FilterBank
from ppl.filtering._figures import Figures, Progress
from ppl.filtering._filter import NEVER, Filter, Resampling, degeneracy
from ppl.filtering._sweep import Sweep, Sweeper, lasting_state, path_of
from ppl.filtering._watching import check_watch
