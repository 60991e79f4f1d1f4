"""Copyable, resumable tasks. They know nothing of probability."""

from ppl.tasks._arrays import memory_owner
from ppl.tasks._compare import differing_variables, same_state
from ppl.tasks._consume_each import consume_each
from ppl.tasks._copier import Copier
from ppl.tasks._duplicate import deep_copy
from ppl.tasks._lowering.scope import PREFIX, LoweringOptions
from ppl.tasks._origins import (
    MISSING,
    attribute,
    content_of,
    global_paths,
    is_ours,
    is_standard,
    is_users,
    is_users_module,
    resolve,
)
from ppl.tasks._produce import produce, taped_globals
from ppl.tasks._program import Frame, Program, delegate_of, delegation_chain, programs_by_code
from ppl.tasks._reach import reached
from ppl.tasks._reducers import reduce
from ppl.tasks._replay import global_random_state
from ppl.tasks._running import DONE, stack_runtime
from ppl.tasks._runtime import refusals, runtime_for
from ppl.tasks._sharing import ATOMS, Shared, SharedObjects
from ppl.tasks._state import NO_STACK
from ppl.tasks._table_loops import TableIterator, copyable
from ppl.tasks._task import TapedTask, consume
from ppl.tasks._worker import Returned, current_task
from ppl.tasks._writes import Scope, only_appends, writes_in
