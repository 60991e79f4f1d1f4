"""Private: runs a model on the draws of a fit, or on none, and draws its observations."""

from ppl.forecasting._collected import CollectedPaths
from ppl.forecasting._fit import EngineOptions, Fit
from ppl.forecasting._forecast import Scenario, forecast, replicates, simulation
from ppl.forecasting._outline import observed_angles
from ppl.forecasting._paths import ForecastPaths, few_of
from ppl.forecasting._points import LONE, Datum
from ppl.forecasting._pointwise import NotPointwise, data_of, pointwise
