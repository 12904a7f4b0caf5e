"""Tells which of BigQuery's errors a retry may cure."""

import contextlib
from collections.abc import Iterator
from typing import Any

import grpc
from google.api_core.exceptions import GoogleAPICallError
from google.auth.exceptions import GoogleAuthError
from requests import RequestException

from flowgen.errors import FlowgenError, PermanentError, TransientError

_PASSING_REASONS = frozenset(
    {
        "backendError",
        "internalError",
        "rateLimitExceeded",
        "jobBackendError",
        "jobInternalError",
        "jobRateLimitExceeded",
    }
)
_PASSING_CODES = frozenset(
    {"ABORTED", "CANCELLED", "DEADLINE_EXCEEDED", "INTERNAL", "RESOURCE_EXHAUSTED", "UNAUTHENTICATED", "UNAVAILABLE"}
) | {"UNKNOWN"}
_CODE_NAMES = {code.value[0]: code.name for code in grpc.StatusCode}
_MOST_DETAILS = 5


class NotFound(PermanentError):
    pass


class AlreadyExists(PermanentError):
    pass


@contextlib.contextmanager
def translated() -> Iterator[None]:
    try:
        yield
    except grpc.aio.AioRpcError as error:
        raise status_error(error.code().value[0], error.details() or "") from None
    except GoogleAPICallError as error:
        refusal = _rest_error(error)
        refusal.status = error.code and int(error.code)
        raise refusal from None
    except GoogleAuthError as error:
        raise TransientError(f"cannot log in to Google: {error.args[0] if error.args else 'refused'}") from None
    except RequestException as error:
        raise TransientError(f"cannot reach BigQuery: {error}") from None


def status_error(code: int, message: str) -> FlowgenError:
    """The error for a gRPC status."""
    name = _CODE_NAMES.get(code, "UNKNOWN")
    # The Storage API learns of a new column a little later than the table does.
    passing = name in _PASSING_CODES or "more fields than BigQuery schema" in message
    return (TransientError if passing else PermanentError)(f"BigQuery answered {name}: {message}")


def job_error(job: dict[str, Any]) -> FlowgenError | None:
    """Why a job failed, if it did. It is transient when the same job may succeed if it is run again."""
    status = job.get("status", {})
    if not (result := status.get("errorResult")):
        return None
    messages = dict.fromkeys(error.get("message", "") for error in (result, *status.get("errors", ())))
    text = "; ".join(list(messages)[:_MOST_DETAILS])
    passing = result.get("reason") in _PASSING_REASONS or "due to concurrent update" in text
    return (TransientError if passing else PermanentError)(f"job {job['jobReference']['jobId']} failed: {text}")


def _rest_error(error: GoogleAPICallError) -> FlowgenError:
    code = int(error.code or 500)
    details = [detail for detail in error.errors if isinstance(detail, dict)]
    text = f"BigQuery answered {code}: {(details and details[0].get('message')) or error.message[:500]}"
    if code in (401, 408, 429) or code >= 500 or any(detail.get("reason") in _PASSING_REASONS for detail in details):
        return TransientError(text)
    return {404: NotFound, 409: AlreadyExists}.get(code, PermanentError)(text)
