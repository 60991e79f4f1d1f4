"""Private: reading and analysing the source of users' functions."""

from ppl.syntax._dumps import StageLog
from ppl.syntax._liveness import live_across
from ppl.syntax._loops import while_counters
from ppl.syntax._notebooks import relabelled
from ppl.syntax._operators import OPERATORS
from ppl.syntax._scopes import (
    SCOPES,
    bound_names,
    dotted_name,
    mentioned_names,
    own_nodes,
    yields_in,
)
from ppl.syntax._source import (
    Definition,
    NoSourceError,
    compile_quietly,
    nested_codes,
    read_definition,
    remember_source,
)
from ppl.syntax._versions import ANNOTATORS, imported, signature_of, without_deferred_annotations
