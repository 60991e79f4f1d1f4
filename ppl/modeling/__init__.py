"""The modelling language."""

from ppl.modeling import _requests as requests
from ppl.modeling._choices import (
    ANY_LAW,
    MOST_EXACT,
    MOST_NUMBERS,
    Choices,
    Family,
    SiteType,
    aligned,
    choices_of,
    law_of,
    require_room,
    rows_of,
    side_by_side,
    site_type_of,
)
from ppl.modeling._common import CommonState, Findings, Points, Purpose
from ppl.modeling._copies import positional
from ppl.modeling._data import Data, as_submodel_argument, is_missing, is_plain_record
from ppl.modeling._delegation import SKIPPING_NAN, is_pandas_2
from ppl.modeling._delegation import Method as TableMethod
from ppl.modeling._foreign import (
    OWN_METHODS,
    ForeignColumn,
    column_values,
    is_foreign_column,
    is_foreign_table,
    methods_unlike_numpys,
    source_of,
    table_rows,
)
from ppl.modeling._frozen import (
    Frozen,
    FrozenDict,
    FrozenList,
    FrozenSet,
    attributes_of,
    blank_record,
    fill,
)
from ppl.modeling._given import Given, Retraced, ShapeError
from ppl.modeling._grid import Grid
from ppl.modeling._handlers import Pin, Prefix, handled
from ppl.modeling._interpreter import BODY_RUNTIMES, take_step
from ppl.modeling._inventory import Inventory
from ppl.modeling._item_types import ItemType, type_of_items, widest
from ppl.modeling._labels import (
    CONTAINS,
    PAIRED,
    Differences,
    Labels,
    by_position,
    is_exactly_pandas,
    is_pandas,
    is_pandas_vector,
)
from ppl.modeling._location import (
    describe_location,
    label,
    loop_positions,
    suspended_generators,
    suspended_line,
)
from ppl.modeling._missing import find_missing, is_tabular
from ppl.modeling._model import MARGINAL_SUBMODEL, Model, model, require_model
from ppl.modeling._offers import EVERY_SLOT, Drawn, Offer, Offers
from ppl.modeling._points import filled, terms_of
from ppl.modeling._position import Position, position_of, scopes_of
from ppl.modeling._randomness import watching_global_generators
from ppl.modeling._reachable import (
    MAPPINGS,
    PLAIN,
    SEQUENCES,
    Key,
    Reachable,
    attribute_names,
    fields_of,
    is_plain_table,
)
from ppl.modeling._requests import Factor, Observe, Request, Sample, factor, observe, record, sample
from ppl.modeling._run import Run
from ppl.modeling._series import (
    CALLING_METHODS,
    KEEPING_ROWS,
    Column,
    Positions,
    Series,
    pair_with_table,
    series,
)
from ppl.modeling._stream import Buffer, Cursor, Fed, Stream, Waiting, current, reading
from ppl.modeling._tables import ColumnNames, DataFrame, Row, Table, TablePositions, row_type
from ppl.modeling._task import ModelTask
from ppl.modeling._times import Times, as_time, is_table_time
