package leat;

import static leat.Leat.assertFails;
import static leat.Leat.eventually;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertTrue;

import io.kurrent.dbclient.CreatePersistentSubscriptionToAllOptions;
import io.kurrent.dbclient.KurrentDBPersistentSubscriptionsClient;
import io.kurrent.dbclient.NackAction;
import io.kurrent.dbclient.PersistentSubscription;
import io.kurrent.dbclient.PersistentSubscriptionListener;
import io.kurrent.dbclient.PersistentSubscriptionToAllInfo;
import io.kurrent.dbclient.ResolvedEvent;
import io.kurrent.dbclient.SubscriptionFilter;
import io.kurrent.dbclient.UpdatePersistentSubscriptionToStreamOptions;
import java.nio.file.Path;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.Callable;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.LinkedBlockingQueue;
import org.junit.jupiter.api.io.TempDir;

class GroupsTest {
  private static final String GROUP = "workers";

  @TempDir Path directory;

  private record Delivery(ResolvedEvent event, int retries) {}

  private static final class Consumer extends PersistentSubscriptionListener {
    private final BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();

    @Override
    public void onEvent(PersistentSubscription subscription, int retries, ResolvedEvent event) {
      deliveries.add(new Delivery(event, retries));
    }

    ResolvedEvent expect(String label, int retries) throws InterruptedException {
      Delivery delivery = deliveries.take();
      assertEquals(label, Leat.label(delivery.event()));
      assertEquals(retries, delivery.retries());
      return delivery.event();
    }
  }

  @OnBothStores
  void groupOnAnIndexRetriesParksAndReplays(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      leat.append("cart-1", 1);
      leat.append("order-1", 1);
      var groups = KurrentDBPersistentSubscriptionsClient.from(leat.client);
      var index = SubscriptionFilter.newBuilder().addStreamNamePrefix("$idx-ce-order").build();
      var options = CreatePersistentSubscriptionToAllOptions.get().fromStart().filter(index);
      groups.createToAll(GROUP, options.enableExtraStatistics()).get();
      Consumer consumer = new Consumer();
      PersistentSubscription subscription = groups.subscribeToAll(GROUP, consumer).get();
      subscription.nack(NackAction.Retry, "not now", consumer.expect("0@order-1", 0));
      subscription.nack(NackAction.Park, "never", consumer.expect("0@order-1", 1));
      Callable<PersistentSubscriptionToAllInfo> info =
          () -> groups.getInfoToAll(GROUP).get().orElseThrow();
      eventually(() -> info.call().getStats().getParkedMessageCount() == 1);
      assertTrue(info.call().getConnections().get(0).getExtraStatistics().containsKey("Median"));

      groups.replayParkedMessagesToAll(GROUP).get();
      subscription.ack(consumer.expect("0@order-1", 0));
      eventually(() -> info.call().getStats().getParkedMessageCount() == 0);
      leat.append("order-2", 1);
      consumer.expect("0@order-2", 0);
    }
  }

  @OnBothStores
  void groupsAreListedUpdatedAndDeleted(Store store) throws Exception {
    try (Leat leat = new Leat(store, directory)) {
      var groups = KurrentDBPersistentSubscriptionsClient.from(leat.client);
      String none = assertFails(RuntimeException.class, groups.listToAll()).getMessage();
      assertTrue(none.startsWith("NOT_FOUND"), none);

      groups.createToStream("order-1", GROUP).get();
      CompletableFuture<?> again = groups.createToStream("order-1", GROUP);
      String exists = assertFails(RuntimeException.class, again).getMessage();
      assertTrue(exists.startsWith("ALREADY_EXISTS"), exists);
      var update = UpdatePersistentSubscriptionToStreamOptions.get().maxRetryCount(3);
      groups.updateToStream("order-1", GROUP, update).get();
      assertEquals(3, groups.listToStream("order-1").get().get(0).getSettings().getMaxRetryCount());

      groups.deleteToStream("order-1", GROUP).get();
      assertTrue(groups.listAll().get().isEmpty());
    }
  }
}
