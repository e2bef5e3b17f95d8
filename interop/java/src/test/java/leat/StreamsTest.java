package leat;

import static leat.Leat.assertFails;
import static leat.Leat.events;
import static leat.Leat.labels;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;

import io.kurrent.dbclient.AppendStreamRequest;
import io.kurrent.dbclient.AppendToStreamOptions;
import io.kurrent.dbclient.EventData;
import io.kurrent.dbclient.Position;
import io.kurrent.dbclient.ReadAllOptions;
import io.kurrent.dbclient.ReadStreamOptions;
import io.kurrent.dbclient.RecordedEvent;
import io.kurrent.dbclient.ResolvedEvent;
import io.kurrent.dbclient.StreamDeletedException;
import io.kurrent.dbclient.StreamMetadata;
import io.kurrent.dbclient.StreamNotFoundException;
import io.kurrent.dbclient.StreamState;
import io.kurrent.dbclient.SubscribeToAllOptions;
import io.kurrent.dbclient.SubscribeToStreamOptions;
import io.kurrent.dbclient.Subscription;
import io.kurrent.dbclient.SubscriptionFilter;
import io.kurrent.dbclient.SubscriptionListener;
import io.kurrent.dbclient.WriteResult;
import io.kurrent.dbclient.WrongExpectedVersionException;
import java.nio.file.Path;
import java.time.Instant;
import java.util.Iterator;
import java.util.List;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;
import java.util.stream.Stream;
import org.junit.jupiter.api.io.TempDir;

class StreamsTest {
  @TempDir Path directory;

  @OnBothStores
  void eventsAreReadBackAsTheyWereWritten(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      EventData[] sent = events(3);
      var isNew = AppendToStreamOptions.get().streamState(StreamState.noStream());
      WriteResult written = leat.client.appendToStream("order-1", isNew, sent).get();
      assertEquals(StreamState.streamRevision(2), written.getNextExpectedRevision());
      // A retry is recognised by its ids.
      WriteResult retried = leat.client.appendToStream("order-1", isNew, sent).get();
      assertEquals(written.getNextExpectedRevision(), retried.getNextExpectedRevision());
      assertEquals(written.getLogPosition(), retried.getLogPosition());
      leat.append("cart-1", 1);

      var read = leat.client.readStream("order-1", ReadStreamOptions.get()).get();
      RecordedEvent first = read.getEvents().get(0).getEvent();
      assertEquals(sent[0].getEventId(), first.getEventId());
      assertEquals("Placed application/json", first.getEventType() + " " + first.getContentType());
      assertArrayEquals(sent[0].getEventData(), first.getEventData());
      assertEquals(2, read.getLastStreamPosition());

      var newest = ReadStreamOptions.get().backwards().fromEnd().maxCount(2);
      assertEquals(
          List.of("2@order-1", "1@order-1"), labels(leat.client.readStream("order-1", newest)));
      var resolved = ReadStreamOptions.get().resolveLinkTos();
      assertEquals(List.of("0@cart-1"), labels(leat.client.readStream("$ce-cart", resolved)));
      var rest = ReadAllOptions.get().fromPosition(written.getLogPosition());
      assertEquals(List.of("2@order-1", "0@cart-1"), labels(leat.client.readAll(rest)));
    }
  }

  @OnBothStores
  void retentionDeletionAndConflictsHaveTheClientsOwnExceptions(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      leat.append("order-1", 3);
      var stale = AppendToStreamOptions.get().streamState(StreamState.streamRevision(0));
      var append = leat.client.appendToStream("order-1", stale, events(1));
      var conflict = assertFails(WrongExpectedVersionException.class, append);
      assertEquals(StreamState.streamRevision(2), conflict.getActualState());

      StreamMetadata metadata = new StreamMetadata();
      metadata.setMaxCount(1L);
      leat.client.setStreamMetadata("order-1", metadata).get();
      assertEquals(metadata, leat.client.getStreamMetadata("order-1").get());
      var whole = ReadStreamOptions.get();
      assertEquals(List.of("2@order-1"), labels(leat.client.readStream("order-1", whole)));

      leat.client.deleteStream("order-1").get();
      assertFails(StreamNotFoundException.class, leat.client.readStream("order-1", whole));
      leat.client.tombstoneStream("order-1").get();
      assertFails(StreamDeletedException.class, leat.client.deleteStream("order-1"));
    }
  }

  private static Iterator<AppendStreamRequest> creating(String... streams) {
    StreamState isNew = StreamState.noStream();
    return Stream.of(streams)
        .map(stream -> new AppendStreamRequest(stream, List.of(events(1)).iterator(), isNew))
        .iterator();
  }

  @OnBothStores
  void appendsAcrossStreamsAreAtomic(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      var written = leat.client.multiStreamAppend(creating("order-1", "cart-1")).get();
      assertEquals(2, written.getResults().size());
      var refused = leat.client.multiStreamAppend(creating("order-2", "cart-1"));
      var conflict = assertFails(WrongExpectedVersionException.class, refused);
      assertEquals("cart-1", conflict.getStreamName());
      assertEquals(List.of("0@order-1", "0@cart-1"), labels(leat.client.readAll()));
    }
  }

  private static final class Listener extends SubscriptionListener {
    final BlockingQueue<String> heard = new LinkedBlockingQueue<>();

    @Override
    public void onEvent(Subscription subscription, ResolvedEvent event) {
      heard.add(Leat.label(event));
    }

    @Override
    public void onCaughtUp(Subscription subscription, Instant at, Long revision, Position place) {
      heard.add("caught up");
    }

    @Override
    public void onCancelled(Subscription subscription, Throwable cause) {
      heard.add("dropped: " + cause);
    }
  }

  @OnBothStores
  void subscriptionsCatchUpAndGoLive(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      leat.append("cart-1", 1);
      leat.append("order-1", 1);
      Listener ofStream = new Listener();
      Listener ofLog = new Listener();
      var fromStart = SubscribeToStreamOptions.get().fromStart();
      leat.client.subscribeToStream("order-1", ofStream, fromStart).get();
      var filter = SubscriptionFilter.newBuilder().withStreamNameRegularExpression("^(?!cart)");
      var filtered = SubscribeToAllOptions.get().fromStart().filter(filter.build());
      leat.client.subscribeToAll(ofLog, filtered).get();
      for (Listener listener : List.of(ofStream, ofLog)) {
        assertEquals("0@order-1", listener.heard.take());
        assertEquals("caught up", listener.heard.take());
      }
      leat.append("order-1", 1);
      assertEquals("1@order-1", ofStream.heard.take());
      assertEquals("1@order-1", ofLog.heard.take());
    }
  }
}
