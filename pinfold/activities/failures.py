"""Carries Pinfold's errors through Temporal and back, and decides which of them are retried."""

import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from datetime import timedelta
from typing import Any, ParamSpec, TypeVar

from temporalio import exceptions

from pinfold.model.binding import WrongTemporal
from pinfold.model.errors import PinfoldError, RunCancelled, RunFailed, Unavailable, error_text
from pinfold.model.kept_errors import KINDS, KeptError
from pinfold.model.raised import full_text

P = ParamSpec("P")
T = TypeVar("T")
# A worker retries a local activity itself, and cannot stop meanwhile, unless the delay is over a minute.
_FOR_ANOTHER_WORKER = timedelta(seconds=61)


def to_failure(error: PinfoldError) -> exceptions.ApplicationError:
    kept = KeptError.of(error)
    retry = isinstance(error, Unavailable)
    # Benign, so that Temporal logs no traceback for what the caller is told in any case.
    category = exceptions.ApplicationErrorCategory.UNSPECIFIED if retry else exceptions.ApplicationErrorCategory.BENIGN
    delay = _FOR_ANOTHER_WORKER if isinstance(error, WrongTemporal) else None
    return exceptions.ApplicationError(
        error_text(error),
        kept.fields,
        type=kept.kind,
        non_retryable=not retry,
        category=category,
        next_retry_delay=delay,
    )


def explain(error: BaseException) -> PinfoldError:
    """What an error comes to, once Temporal's wrappers are taken off."""
    return _ours(error) or RunFailed(_innermost_text(error))


def failing_clearly(activity: Callable[P, Awaitable[T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Only an unreachable store is worth another attempt. Any other error would just repeat, for ever."""

    @functools.wraps(activity)
    async def attempt(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await activity(*args, **kwargs)
        except PinfoldError as error:
            raise to_failure(error) from None
        except Exception as error:
            raise to_failure(explain(error)) from None

    return attempt


def _ours(error: BaseException) -> PinfoldError | None:
    for each in _causes(error):
        if isinstance(each, PinfoldError):
            return each
        if isinstance(each, exceptions.ApplicationError) and each.type in KINDS and each.details:
            return KeptError(kind=each.type, fields=each.details[0]).error()
        if isinstance(each, exceptions.CancelledError):
            return RunCancelled("the run was cancelled")
        if not isinstance(each, exceptions.TemporalError):
            return None  # The user's own error, even if one of ours led to it.
    return None


def _innermost_text(error: BaseException) -> str:
    for each in _causes(error):
        if isinstance(each, exceptions.ApplicationError):
            return f"{each.type}: {each.message}"[:4000] if each.type else each.message[:4000]
        if not isinstance(each, exceptions.TemporalError):
            return full_text(each)
        if each.__cause__ is None:
            return str(each)[:4000]
    return error_text(error)


def _causes(error: BaseException) -> Iterator[BaseException]:
    each: BaseException | None = error
    for _ in range(20):
        if each is None:
            return
        while isinstance(each, BaseExceptionGroup):
            each = each.exceptions[0]
        yield each
        each = each.__cause__
