package interop

import (
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/kurrent-io/KurrentDB-Client-Go/kurrentdb"
)

const group = "workers"

// delivery returns a consumer's next event, and its label with its retry count.
func (l *leat) delivery(consumer *kurrentdb.PersistentSubscription) (*kurrentdb.ResolvedEvent, string) {
	l.Helper()
	message := consumer.Recv()
	if message.EventAppeared == nil {
		l.Fatalf("got %+v, want an event", message.SubscriptionDropped)
	}
	event := message.EventAppeared.Event
	return event, fmt.Sprintf("%s, retry %d", label(event), message.EventAppeared.RetryCount)
}

func TestAGroupOnAnIndexRetriesParksAndReplays(t *testing.T) {
	onBothStores(t, func(l *leat) {
		definition := strings.NewReader(`{"filter": "r => r.value.total == 1"}`)
		created := must(http.Post("http://"+l.address+"/v2/indexes/ones", "application/json", definition))
		check(l.T, created.Body.Close())
		l.equal(created.StatusCode, http.StatusOK)
		l.append("order-1", 3)

		settings := kurrentdb.SubscriptionSettingsDefault()
		settings.ExtraStatistics = true
		check(l.T, l.client.CreatePersistentSubscriptionToAll(l.ctx, group, kurrentdb.PersistentAllSubscriptionOptions{
			Settings:  &settings,
			StartFrom: kurrentdb.Start{},
			Filter:    &kurrentdb.SubscriptionFilter{Type: kurrentdb.StreamFilterType, Prefixes: []string{"$idx-user-ones"}},
		}))
		joining := kurrentdb.SubscribeToPersistentSubscriptionOptions{}
		consumer := must(l.client.SubscribeToPersistentSubscriptionToAll(l.ctx, group, joining))
		info := func() *kurrentdb.PersistentSubscriptionInfo {
			return must(l.client.GetPersistentSubscriptionInfoToAll(l.ctx, group, kurrentdb.GetPersistentSubscriptionOptions{}))
		}
		for retry, action := range []kurrentdb.NackAction{kurrentdb.NackActionRetry, kurrentdb.NackActionPark} {
			event, seen := l.delivery(consumer)
			l.equal(seen, fmt.Sprintf("1@order-1, retry %d", retry))
			check(l.T, consumer.Nack("not now", action, event))
		}
		l.eventually("it is parked", func() bool { return info().Stats.ParkedMessagesCount == 1 })
		timings := info().Connections[0].ExtraStatistics
		l.equal([]any{len(timings), timings[0].Key}, []any{14, "Mean"})

		check(l.T, l.client.ReplayParkedMessagesToAll(l.ctx, group, kurrentdb.ReplayParkedMessagesOptions{}))
		event, seen := l.delivery(consumer)
		l.equal(seen, "1@order-1, retry 0")
		check(l.T, consumer.Ack(event))
		l.eventually("nothing is parked", func() bool { return info().Stats.ParkedMessagesCount == 0 })

		l.append("order-2", 2)
		_, seen = l.delivery(consumer)
		l.equal(seen, "1@order-2, retry 0")
	})
}

func TestGroupsAreListedUpdatedAndDeleted(t *testing.T) {
	onBothStores(t, func(l *leat) {
		listing := kurrentdb.ListPersistentSubscriptionsOptions{}
		_, err := l.client.ListPersistentSubscriptionsToAll(l.ctx, listing)
		l.refused(err, kurrentdb.ErrorCodeResourceNotFound)

		settings := kurrentdb.SubscriptionSettingsDefault()
		options := kurrentdb.PersistentStreamSubscriptionOptions{Settings: &settings, StartFrom: kurrentdb.Start{}}
		check(l.T, l.client.CreatePersistentSubscription(l.ctx, "order-1", group, options))
		l.refused(l.client.CreatePersistentSubscription(l.ctx, "order-1", group, options), kurrentdb.ErrorCodeResourceAlreadyExists)
		settings.MaxRetryCount = 3
		check(l.T, l.client.UpdatePersistentSubscription(l.ctx, "order-1", group, options))
		listed := must(l.client.ListAllPersistentSubscriptions(l.ctx, listing))
		l.equal([]any{len(listed), listed[0].EventSource, listed[0].Settings.MaxRetryCount}, []any{1, "order-1", int32(3)})

		check(l.T, l.client.DeletePersistentSubscription(l.ctx, "order-1", group, kurrentdb.DeletePersistentSubscriptionOptions{}))
		_, err = l.client.GetPersistentSubscriptionInfo(l.ctx, "order-1", group, kurrentdb.GetPersistentSubscriptionOptions{})
		l.refused(err, kurrentdb.ErrorCodeResourceNotFound)
	})
}
