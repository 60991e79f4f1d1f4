"""The modelling language."""

from ppl.modeling._model import Model, model
from ppl.modeling._requests import factor, observe, record, sample
from ppl.modeling._stream import Stream
from ppl.modeling._task import ModelTask

__all__ = ["Model", "ModelTask", "Stream", "factor", "model", "observe", "record", "sample"]
