"""Private: the parts of a search for the maximum likelihood."""

from ppl.estimation._problem import Problem, Settings
from ppl.estimation._profile import Axis, Profile
from ppl.estimation._result import ByName, MaximumResult
from ppl.estimation._search import Search
from ppl.estimation._verdict import on_rise
