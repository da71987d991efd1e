"""How the ranks of one engine find each other: on loopback, or at the addresses that Ray uses."""

import os
from datetime import timedelta
from typing import Any

import psutil

from ....jobs.model.engine_config import Meeting

_stores: list[Any] = []


def network_variables(meeting: Meeting | None) -> dict[str, str]:
    host = meeting.own_host if meeting else "127.0.0.1"
    variables = {"VLLM_HOST_IP": host}
    for interface, addresses in psutil.net_if_addrs().items():
        if any(each.address == host for each in addresses):
            variables["GLOO_SOCKET_IFNAME"] = interface
            if meeting:  # NCCL still finds InfiniBand by itself
                variables["NCCL_SOCKET_IFNAME"] = f"={interface}"
    return variables


def meeting_arguments(meeting: Meeting) -> dict[str, Any]:
    return {
        "nnodes": meeting.nodes,
        "node_rank": meeting.node_rank,
        "master_addr": meeting.host,
        "master_port": meeting.port,
        "seed": meeting.seed,
    }


def meet(meeting: Meeting) -> None:
    """Block until every node has its weights, which may take longer than vLLM would wait.

    The ranks then use this store. Their own would listen on every interface.
    """
    from torch import distributed

    store = distributed.TCPStore(  # type: ignore[attr-defined]
        meeting.host,
        meeting.port,
        meeting.nodes,
        is_master=not meeting.node_rank,
        timeout=timedelta(days=1),
        master_listen_fd=meeting.socket,
    )
    store.set(f"manyvote/{meeting.node_rank}", "here")
    store.wait([f"manyvote/{rank}" for rank in range(meeting.nodes)])
    _stores.append(store)
    os.environ["TORCHELASTIC_USE_AGENT_STORE"] = "True"
