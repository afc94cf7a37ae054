"""Where a plain pickle would change what a program means, and what is done instead."""

import functools
import io
import operator
import pickle
import random
import sys
import weakref
from typing import Any

_CachedFunction = type(functools.lru_cache(len))

# The classes that calls have taken along. This process has the original of each.
_sent_classes: weakref.WeakSet[type] = weakref.WeakSet()


def reduction_of(value: Any) -> Any:
    """How to pickle a part of a call, or `None` to leave that to cloudpickle."""
    if isinstance(value, type):
        _sent_classes.add(value)
    # `from random import random` names a method of a shared generator. With a copy of that generator, every call
    # would draw the same numbers.
    elif value is random.random.__self__:  # type: ignore[attr-defined]
        return operator.attrgetter("random.__self__"), (random,)
    elif type(value).__name__ == "RandomState":
        module = sys.modules.get("numpy.random")
        if module and value is module.normal.__self__:
            return operator.attrgetter("normal.__self__"), (module,)
    # A cached function is pickled by its name, but a node has no script in which to look that up.
    elif type(value) is _CachedFunction and value.__module__ == "__main__":
        arguments = (value.__wrapped__, value.cache_parameters())
        return (lambda function, parameters: functools.lru_cache(**parameters)(function)), arguments
    return None


class _ReplyUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        if module.startswith("cloudpickle") and name == "_class_setstate":
            return lambda kind, state: kind if kind in _sent_classes else found(kind, state)
        return found


def load_reply(pickled: bytes) -> Any:
    """Unpickles a call's value or exception.

    An instance of a script's class comes with a copy of that class. cloudpickle would write the copy over the
    original, whose methods would then see the script's variables as they were when the call was sent.
    """
    return _ReplyUnpickler(io.BytesIO(pickled)).load()
