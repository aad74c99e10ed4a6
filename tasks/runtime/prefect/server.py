"""The flow run that this process is in, and the client that reaches its server."""

from typing import Any

from prefect import flow_engine
from prefect.client.orchestration import SyncPrefectClient
from prefect.client.schemas.objects import FlowRun
from prefect.context import FlowRunContext


def current() -> tuple[SyncPrefectClient, FlowRun]:
    context = FlowRunContext.get()
    assert context and context.flow_run and isinstance(context.client, SyncPrefectClient), "not inside the flow"
    return context.client, context.flow_run


def _outlive_lost_leases() -> None:
    """Prefect cancels a run whose concurrency lease it cannot renew, and a server forgets its leases when restarted.

    No result depends on the lease, and Prefect has no setting for this. The server frees the slot when the run ends.
    """
    strict: Any = vars(flow_engine).get("maintain_concurrency_lease")

    def maintain(*arguments: Any, **options: Any) -> Any:
        context = FlowRunContext.get()
        if context and context.flow and context.flow.fn.__module__.startswith("stagetune."):
            options |= {"raise_on_lease_renewal_failure": False, "suppress_warnings": True}
        return strict(*arguments, **options)

    vars(flow_engine)["maintain_concurrency_lease"] = maintain


_outlive_lost_leases()
