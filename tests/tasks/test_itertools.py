"""Each iterator of `itertools`, copied and pickled at every step, and then again from each copy."""

import itertools
import operator
import pickle

import pytest

from ppl import DONE, TapedTask, consume, produce

MAKERS = {
    "count": lambda: itertools.count(3),
    "count by floats": lambda: itertools.count(0.5, 0.25),
    "count beyond 64 bits": lambda: itertools.count(2**63 - 4),
    "repeat": lambda: itertools.repeat("a"),
    "repeat thrice": lambda: itertools.repeat("a", 3),
    "cycle": lambda: itertools.cycle(range(4)),
    "chain": lambda: itertools.chain("ab", [], range(3)),
    "chain of iterables": lambda: itertools.chain.from_iterable(map(range, range(5))),
    "islice": lambda: itertools.islice(itertools.count(), 2, 12, 3),
    "islice with no end": lambda: itertools.islice("abcde", 1, None),
    "accumulate": lambda: itertools.accumulate(range(6)),
    "accumulate from": lambda: itertools.accumulate(range(1, 5), operator.mul, initial=7),
    "zip_longest": lambda: itertools.zip_longest("a", range(5), "abc", fillvalue=0),
    "starmap": lambda: itertools.starmap(pow, zip(range(4), range(4), strict=True)),
    "filterfalse": lambda: itertools.filterfalse(None, [0, 1, 0.0, 2, ""]),
    "compress": lambda: itertools.compress("abcde", [1, 0, 1, 1, 0]),
    "takewhile": lambda: itertools.takewhile(bool, [1, 2, 0, 3]),
    "dropwhile": lambda: itertools.dropwhile(bool, [1, 0, 2, 3, 0]),
    "product": lambda: itertools.product("aab", range(3)),
    "combinations": lambda: itertools.combinations("abbcd", 2),
    "with replacement": lambda: itertools.combinations_with_replacement("abc", 2),
    "permutations": lambda: itertools.permutations("abcd", 2),
}


def taking(name):
    iterator = MAKERS[name]()
    for _ in range(14):
        produce(next(iterator, "over"))


def grouping(name):
    for key, group in itertools.groupby([1, 1, -1, 2, 3, 3, -3, 1], abs):
        produce(key)
        for item in itertools.islice(group, 2):
            produce(item)


def rest_of(task):
    return list(iter(lambda: consume(task), DONE))


@pytest.mark.parametrize("name", [*MAKERS, "groupby"])
def test_a_copy_goes_on_as_the_original_does(name):
    function = taking if name in MAKERS else grouping
    whole, task = rest_of(TapedTask(function, name)), TapedTask(function, name)
    descendant = task.copy()
    for step, value in enumerate(whole, 1):
        assert consume(task) == consume(descendant) == value
        descendant = descendant.copy()
        assert rest_of(task.copy()) == rest_of(pickle.loads(pickle.dumps(task))) == whole[step:]


def chained(count):
    for item in itertools.accumulate(itertools.chain(range(count), itertools.cycle([1]))):
        produce(item)


def test_copies_of_copies_do_not_grow():
    task, sizes = TapedTask(chained, 3000), []
    for step in range(2000):
        consume(task := task.copy())
        sizes += [len(pickle.dumps(task))] if step in (5, 1999) else []
    assert sizes[1] < sizes[0] + 50
