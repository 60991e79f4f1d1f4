"""Private: the save file. `docs/file-format.md` describes what is in one."""

from ppl.storage import _archive as archive
from ppl.storage import _identity as identity
from ppl.storage._draws import read_choices, read_steps, write_choices, write_steps
from ppl.storage._fields import ReadContext, Saved, Size, Unsaved
from ppl.storage._items import item_type_document, read_item_type
from ppl.storage._iterators import advanced
from ppl.storage._present import Last, Misfit, Present, refusal, rows_and_nodes, subject_of
from ppl.storage._section import Section, narrow, read_indices, write_indices
from ppl.storage._values import Codec, Node, Unsavable, group, groups_in, leaf, values_of
