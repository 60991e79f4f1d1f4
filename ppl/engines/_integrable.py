"""Finds the draws that a model could integrate out."""

import contextlib
import json
from collections.abc import Sequence
from typing import Any

from ppl.accumulators import Accumulator
from ppl.compiler import CompiledModel, CompilePlan, Refusal
from ppl.errors import _holding_warnings
from ppl.modeling import ItemType, Model

# Each translates the model, which takes about a tenth of a second.
_MOST_TRIES = 16


def marginalizing(
    model: Model[Any], plugins: Sequence[Accumulator], item_type: ItemType | None
) -> str | None:
    """The call that would integrate out more of its draws, if there is one. States come first."""

    def compiled(names: Sequence[str]) -> CompiledModel:
        with _holding_warnings():
            plan = CompilePlan(item_type=item_type, is_only_tried=bool(names))
            return CompiledModel(model.marginalize(names), list(plugins), plan)

    names, chosen = list[str](), list[str]()
    with contextlib.suppress(Refusal):
        sites = [site for site in compiled([]).program.sites if site.may_be_integrated]
        sites = [s for s in sites if s.pattern and s.pattern.is_named and not s.pattern.fields]
        names = [*dict.fromkeys(site.pattern.base(()) for site in sites if site.pattern)]
        repeated = {site.pattern.base(()) for site in sites if site.pattern and site.is_repeated}
        pending = [[name] for name in sorted(names, key=repeated.__contains__)]
        for _ in range(_MOST_TRIES):
            if not (pending := [group for group in pending if group[0] not in chosen]):
                break
            try:
                compiled([*chosen, *(group := pending.pop())])
                chosen += group
            except Refusal as refusal:
                pending += [[*group, refusal.needs]] * (refusal.needs in names)
    listed = json.dumps([name for name in names if name in chosen], ensure_ascii=False)
    return f"m.marginalize({listed})" if chosen else None
