"""Private: what every sampler can do: run, stop, copy, save, feed, and use workers."""

from ppl.running._feeding import OnlineSampler
from ppl.running._loading import load
from ppl.running._sampler import Sampler
from ppl.running._state import SamplerState, close, copied
from ppl.running._threaded import ThreadedJobs
from ppl.running._workers import Workers
