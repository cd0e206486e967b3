"""Carries Pinfold's errors through Temporal and back, and decides which of them are retried."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from typing import Any, ParamSpec, TypeVar

from temporalio import exceptions

from pinfold.model import errors
from pinfold.model.errors import ApprovalPending, Denied, PinfoldError, RunCancelled, RunFailed, Unavailable, error_text
from pinfold.model.raised import full_text
from pinfold.model.verdict import Denial

P = ParamSpec("P")
T = TypeVar("T")
_KINDS = {
    name: kind for name, kind in vars(errors).items() if isinstance(kind, type) and issubclass(kind, PinfoldError)
}


def to_failure(error: PinfoldError) -> exceptions.ApplicationError:
    plain = {"message": error.message, "advice": error.advice}
    if isinstance(error, ApprovalPending):
        plain = {"approval": error.approval}
    details = Denial.of(error).model_dump(mode="json") if isinstance(error, Denied) else plain
    retry = isinstance(error, Unavailable)
    # Benign, so that Temporal logs no traceback for what the caller is told in any case.
    category = exceptions.ApplicationErrorCategory.UNSPECIFIED if retry else exceptions.ApplicationErrorCategory.BENIGN
    return exceptions.ApplicationError(
        error_text(error), details, type=type(error).__name__, non_retryable=not retry, category=category
    )


def explain(error: BaseException) -> PinfoldError:
    """What an error comes to, once Temporal's wrappers are taken off."""
    return _ours(error) or RunFailed(_innermost_text(error))


def is_cancellation(error: BaseException) -> bool:
    return isinstance(error, asyncio.CancelledError) or isinstance(_ours(error), RunCancelled)


def in_workflow_terms(error: BaseException) -> BaseException:
    """An activity's failure as an agent's own code should see it. Cancellation stays out of `except Exception`."""
    return asyncio.CancelledError() if is_cancellation(error) else explain(error)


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
        if isinstance(each, exceptions.ApplicationError) and each.type in _KINDS and each.details:
            kind, details = _KINDS[each.type], each.details[0]
            return Denial(**details).error() if issubclass(kind, Denied) else kind(**details)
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
