"""Projections through the Python client."""

import json

import pytest
from kurrentdbclient import KurrentDBClient, NewEvent, StreamState
from kurrentdbclient import exceptions as errors

from harness import eventually

TOTALS = """
fromCategory('order').foreachStream().when({
    $init: () => ({ total: 0 }),
    Added(state, event) { state.total += event.data.price; emit('totals', 'Changed', state); },
})
"""


def test_a_projection_emits_for_a_group(client: KurrentDBClient) -> None:
    client.enable_projection("$by_category")
    client.create_projection(name="totals", query=TOTALS, emit_enabled=True)
    client.create_subscription_to_stream("mail", "totals")
    added = [NewEvent("Added", b'{"price": 2}'), NewEvent("Added", b'{"price": 3}')]
    client.append_to_stream("order-1", current_version=StreamState.ANY, events=added)

    with client.read_subscription_to_stream("mail", "totals") as consumer:
        emitted = [next(consumer), next(consumer)]
    assert [json.loads(event.data) for event in emitted] == [{"total": 2}, {"total": 5}]
    assert json.loads(emitted[1].metadata)["$causedBy"] == str(added[1].id)
    assert client.get_projection_state("totals", partition="order-1").value == {"total": 5}
    assert client.get_projection_state("totals", partition="order-2").value == {}
    eventually(lambda: client.get_projection_statistics("totals").progress == 100)


def test_refusals_become_the_clients_own_errors(client: KurrentDBClient) -> None:
    client.create_projection(name="totals", query=TOTALS)
    with pytest.raises(errors.AlreadyExistsError):
        client.create_projection(name="totals", query=TOTALS)
    with pytest.raises(errors.OperationFailedError):
        client.delete_projection("totals")
    with pytest.raises(errors.ExceptionThrownByHandlerError):
        client.create_projection(name="other", query=TOTALS, track_emitted_streams=True)
    with pytest.raises(errors.NotFoundError):
        client.enable_projection("other")
