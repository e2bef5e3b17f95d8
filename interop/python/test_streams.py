"""Streams, reads and catch-up subscriptions, as the Python client sees them."""

from collections.abc import Iterable
from itertools import islice

import pytest
from kurrentdbclient import (
    CaughtUp,
    Checkpoint,
    KurrentDBClient,
    NewEvent,
    NewEvents,
    NewRecord,
    RecordedEvent,
    StreamState,
    StreamStateCheck,
)
from kurrentdbclient import exceptions as errors

from harness import Server


def events(count: int, event_type: str = "Happened") -> list[NewEvent]:
    return [NewEvent(event_type, b"{}") for _ in range(count)]


def append(client: KurrentDBClient, stream: str, count: int = 1, event_type: str = "Happened") -> int:
    return client.append_to_stream(stream, current_version=StreamState.ANY, events=events(count, event_type))


def labels(recorded: Iterable[RecordedEvent]) -> list[str]:
    return [f"{event.stream_position}@{event.stream_name}" for event in recorded]


def test_an_event_reads_back_as_it_was_sent(client: KurrentDBClient) -> None:
    sent = NewEvent("Scanned", bytes(range(256)), b'{"by":"me"}', "application/octet-stream")
    position = client.append_to_stream("заказ-1", current_version=StreamState.NO_STREAM, events=sent)

    [read] = client.get_stream("заказ-1")
    assert (read.id, read.type, read.data, read.metadata) == (sent.id, sent.type, sent.data, sent.metadata)
    assert (read.content_type, read.commit_position) == (sent.content_type, position)
    assert client.get_commit_position() == position


# The client sends a lone event through Append, and a list through BatchAppend.
@pytest.mark.parametrize("batch", [False, True])
def test_conflicts_retries_and_refusals(client: KurrentDBClient, batch: bool) -> None:
    def attempt(stream: str, version: int | StreamState, event: NewEvent) -> int:
        return client.append_to_stream(stream, current_version=version, events=[event] if batch else event)

    first, second = events(2)
    position = attempt("order-1", StreamState.NO_STREAM, first)
    assert attempt("order-1", StreamState.NO_STREAM, first) == position
    with pytest.raises(errors.WrongCurrentVersionError):
        attempt("order-1", 5, second)
    with pytest.raises(errors.KurrentDBClientError, match="cannot be changed"):
        attempt("$ce-order", StreamState.ANY, second)
    assert labels(client.read_all()) == ["0@order-1"]

    client.tombstone_stream("order-1", current_version=0)
    with pytest.raises(errors.StreamIsDeletedError if batch else errors.FailedPreconditionError):
        attempt("order-1", StreamState.ANY, second)


def test_filters_and_indexes(client: KurrentDBClient) -> None:
    append(client, "order-1", event_type="Placed")
    append(client, "cart-1", event_type="Filled")
    client.set_stream_metadata("cart-1", metadata={"owner": "sales"})

    assert labels(client.read_all()) == ["0@order-1", "0@cart-1"]
    assert labels(client.read_all(filter_exclude=[], backwards=True, limit=1)) == ["0@$$cart-1"]
    assert labels(client.read_all(filter_include=["Fill.*"])) == ["0@cart-1"]
    assert labels(client.read_all(filter_include=[r"order-\d"], filter_by_stream_name=True)) == ["0@order-1"]
    assert labels(client.read_index("ce-order")) == ["0@order-1"]
    assert labels(client.read_index("et-Filled")) == ["0@cart-1"]
    with pytest.raises(errors.NotFoundError):
        list(client.read_index("nope"))


def test_a_subscription_goes_from_history_to_live(client: KurrentDBClient) -> None:
    append(client, "order-1", 2)
    subscriptions = [
        client.subscribe_to_all(),
        client.subscribe_to_index("ce-order"),
        client.subscribe_to_stream("order-1"),
        client.subscribe_to_stream("$ce-order", resolve_links=True),
    ]
    append(client, "order-1")
    for subscription in subscriptions:
        assert labels(islice(subscription, 3)) == ["0@order-1", "1@order-1", "2@order-1"]


def test_a_filtered_subscription_reports_its_progress(client: KurrentDBClient) -> None:
    head = append(client, "cart-1", 3)
    subscription = client.subscribe_to_all(
        filter_include=["Never"], include_checkpoints=True, include_caught_up=True
    )
    checkpoint, caught_up = islice(subscription, 2)
    assert (type(checkpoint), checkpoint.commit_position) == (Checkpoint, head)
    assert isinstance(caught_up, CaughtUp)


def test_the_client_carries_on_after_a_kill(server: Server, client: KurrentDBClient) -> None:
    saved = append(client, "order-1")
    append(client, "order-1")
    server.restart()

    append(client, "order-1")
    assert labels(islice(client.subscribe_to_all(commit_position=saved), 2)) == ["1@order-1", "2@order-1"]


def test_deletion_and_metadata(client: KurrentDBClient) -> None:
    append(client, "order-1", 3)
    client.set_stream_metadata("order-1", metadata={"$maxCount": 1})
    assert client.get_stream_metadata("order-1") == ({"$maxCount": 1}, 0)
    assert labels(client.get_stream("order-1")) == ["2@order-1"]
    # A float, as timedelta.total_seconds() gives.
    client.set_stream_metadata("order-1", metadata={"$tb": 1, "$maxAge": 3600.0})
    with pytest.raises(errors.KurrentDBClientError, match="whole seconds"):
        client.set_stream_metadata("order-1", metadata={"$maxAge": 0.5})
    assert labels(client.get_stream("order-1")) == ["1@order-1", "2@order-1"]

    with pytest.raises(errors.WrongCurrentVersionError):
        client.delete_stream("order-1", current_version=0)
    with pytest.raises(errors.NotFoundError):
        client.delete_stream("order-2", current_version=StreamState.ANY)
    client.delete_stream("order-1", current_version=2)
    assert client.get_current_version("order-1") is StreamState.NO_STREAM

    append(client, "order-1")
    assert labels(client.get_stream("order-1")) == ["3@order-1"]


def test_appends_across_streams(client: KurrentDBClient) -> None:
    client.multi_append_to_stream([NewEvents(stream, events(1), StreamState.NO_STREAM) for stream in "ab"])
    with pytest.raises(errors.WrongCurrentVersionError) as conflict:
        client.multi_append_to_stream([NewEvents("a", events(1), 0), NewEvents("b", events(1), 7)])
    assert (conflict.value.stream_name, conflict.value.actual_version) == ("b", 0)

    record = NewRecord("c", "Happened", b"{}")
    with pytest.raises(errors.ConsistencyChecksFailedError) as refusal:
        client.append_records(
            record, [StreamStateCheck("a", 3), StreamStateCheck("b", StreamState.NO_STREAM)]
        )
    assert len(refusal.value.failures) == 2
    client.append_records(record, StreamStateCheck("a", 0))
    assert labels(client.read_all()) == ["0@a", "0@b", "0@c"]


def test_discovery(server: Server) -> None:
    with KurrentDBClient(server.url.replace("kurrentdb:", "kurrentdb+discover:")) as client:
        [member] = client.read_gossip()
        assert f"{member.address}:{member.port}" == server.address


def test_a_list_of_events_must_fit_in_one_message(client: KurrentDBClient) -> None:
    scans = [NewEvent("Scanned", bytes(1 << 20), content_type="application/octet-stream") for _ in range(33)]
    with pytest.raises(errors.GrpcError, match="33554432"):
        client.append_to_stream("scan-1", current_version=StreamState.NO_STREAM, events=scans)
    client.append_to_stream("scan-1", current_version=StreamState.NO_STREAM, events=scans[:31])
    assert client.get_current_version("scan-1") == 30


def test_errors_about_the_longest_names_reach_the_client(client: KurrentDBClient) -> None:
    # Each byte of it takes three in a trailer, and gRPC drops a response whose trailers are too long.
    stream = "я" * 1_000
    append(client, stream)
    for _ in range(10):
        with pytest.raises(errors.WrongCurrentVersionError):
            client.delete_stream(stream, current_version=7)
        with pytest.raises(errors.WrongCurrentVersionError):
            client.multi_append_to_stream(NewEvents(stream, events(1), 7))
        with pytest.raises(errors.ConsistencyChecksFailedError):
            client.append_records(NewRecord("a", "Happened", b"{}"), StreamStateCheck(stream, 7))
