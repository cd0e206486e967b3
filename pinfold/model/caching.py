"""`cached_property` as it is from Python 3.12 on.

Before that, all instances of a class share one lock. A request that waited for the store inside such a property would
hold up every other request, perhaps the very one that it waits for.
"""

import functools
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from functools import cached_property as cached_property
else:

    class cached_property(functools.cached_property):
        def __get__(self, instance: Any, owner: Any = None) -> Any:
            if instance is None:
                return self
            value = instance.__dict__[self.attrname] = self.func(instance)
            return value
