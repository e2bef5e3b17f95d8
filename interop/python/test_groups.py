"""Consumer groups through the Python client."""

from collections.abc import Callable
from functools import partial
from itertools import islice

import pytest
from kurrentdbclient import KurrentDBClient, NewEvent, StreamState
from kurrentdbclient.exceptions import InternalError
from kurrentdbclient.persistent import PersistentSubscription

from harness import Server, eventually

ORDERS = "$idx-ce-order"


def append(client: KurrentDBClient, *streams: str) -> None:
    for stream in streams:
        client.append_to_stream(stream, current_version=StreamState.ANY, events=NewEvent("Happened", b"{}"))


def take(consumer: PersistentSubscription, count: int, ack: bool = True) -> list[str]:
    labels = []
    for event in islice(consumer, count):
        if ack:
            consumer.ack(event)
        labels.append(f"{event.stream_position}@{event.stream_name}")
    return labels


def is_saved(client: KurrentDBClient, stream: str | None) -> bool:
    info = client.get_subscription_info("workers", stream_name=stream)
    return info.last_checkpointed_event_position == info.last_known_event_position


def joiner(client: KurrentDBClient, stream: str | None) -> Callable[..., PersistentSubscription]:
    if stream is None:
        return partial(client.read_subscription_to_all, "workers")
    return partial(client.read_subscription_to_stream, "workers", stream)


# This client sends every filter as a regex, so it cannot name an index by a prefix.
@pytest.mark.parametrize("stream", [None, ORDERS])
def test_two_consumers_share_an_index_and_lose_nothing_to_a_kill(
    server: Server, client: KurrentDBClient, stream: str | None
) -> None:
    append(client, "order-1", "cart-1", "order-2")
    if stream:
        client.create_subscription_to_stream("workers", stream, consumer_strategy="RoundRobin")
    else:
        client.create_subscription_to_all(
            "workers",
            filter_include=[ORDERS],
            filter_by_stream_name=True,
            consumer_strategy="RoundRobin",
        )
    join = joiner(client, stream)
    with join(event_buffer_size=1) as first, join(event_buffer_size=1) as second:
        assert take(second, 1) + take(first, 1) == ["0@order-2", "0@order-1"]
        eventually(lambda: is_saved(client, stream))
        append(client, "order-1", "cart-1", "order-2")
        assert sorted(take(first, 1) + take(second, 1)) == ["1@order-1", "1@order-2"]
        eventually(lambda: is_saved(client, stream))

    append(client, "order-1", "cart-1")
    server.restart()
    with server.client() as client, joiner(client, stream)() as consumer:
        append(client, "order-2")
        assert take(consumer, 2) == ["2@order-1", "2@order-2"]


def test_an_ordered_group_survives_an_update(client: KurrentDBClient) -> None:
    append(client, "order-1", "order-1", "order-2")
    client.create_subscription_to_stream("workers", ORDERS, consumer_strategy="Ordered")
    # This client builds an update from the group's info.
    client.update_subscription_to_stream("workers", ORDERS, max_retry_count=3)
    with pytest.raises(InternalError, match="Ordered"):
        client.update_subscription_to_stream("workers", ORDERS, consumer_strategy="RoundRobin")

    info = client.get_subscription_info("workers", stream_name=ORDERS)
    assert (info.consumer_strategy, info.max_retry_count) == ("Pinned", 3)
    with client.read_subscription_to_stream("workers", ORDERS) as consumer:
        assert take(consumer, 2, ack=False) == ["0@order-1", "0@order-2"]


def test_links_of_a_deleted_stream_do_not_stall_a_group(client: KurrentDBClient) -> None:
    events = [NewEvent("Happened", b"{}") for _ in range(200)]
    client.append_to_stream("order-1", current_version=StreamState.ANY, events=events)
    append(client, "order-2")
    client.delete_stream("order-1", current_version=StreamState.ANY)
    client.create_subscription_to_stream("workers", "$ce-order", resolve_links=True)
    with client.read_subscription_to_stream("workers", "$ce-order", timeout=20) as consumer:
        assert take(consumer, 1) == ["0@order-2"]
        eventually(lambda: is_saved(client, "$ce-order"))


@pytest.mark.parametrize(
    ("strategy", "after_parking"), [("Ordered", "0@order-2"), ("OrderedWithoutHold", "1@order-1")]
)
def test_an_ordered_stream_waits_behind_a_parked_event_unless_it_opts_out(
    client: KurrentDBClient, strategy: str, after_parking: str
) -> None:
    append(client, "order-1", "order-1", "order-2")
    client.create_subscription_to_stream("workers", ORDERS, consumer_strategy=strategy)
    client.update_subscription_to_stream("workers", ORDERS, max_retry_count=3)
    with client.read_subscription_to_stream("workers", ORDERS, event_buffer_size=1) as consumer:
        consumer.nack(next(consumer), "park")
        assert take(consumer, 1) == [after_parking]
        if strategy == "Ordered":
            client.replay_parked_events("workers", ORDERS)
            assert take(consumer, 2) == ["0@order-1", "1@order-1"]
