from ppl.errors import *
from ppl.tasks import *
