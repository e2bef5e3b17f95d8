package interop

import (
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/kurrent-io/KurrentDB-Client-Go/kurrentdb"
)

func TestEventsAreReadBackAsTheyWereWritten(t *testing.T) {
	onBothStores(t, func(l *leat) {
		sent := events(3)
		sent[0].Metadata = []byte(`{"by":"ann"}`)
		options := kurrentdb.AppendToStreamOptions{StreamState: kurrentdb.NoStream{}}
		written := must(l.client.AppendToStream(l.ctx, "order-1", options, sent...))
		l.equal(written.NextExpectedVersion, uint64(2))
		// A retry is recognised by its ids.
		l.equal(must(l.client.AppendToStream(l.ctx, "order-1", options, sent...)), written)
		l.append("cart-1", 1)

		read := must(l.client.ReadStream(l.ctx, "order-1", kurrentdb.ReadStreamOptions{}, 1))
		defer read.Close()
		first := must(read.Recv()).Event
		l.equal(
			[]any{first.EventID, first.EventType, first.ContentType, first.Data, first.UserMetadata},
			[]any{sent[0].EventID, "Placed", "application/json", sent[0].Data, sent[0].Metadata},
		)
		l.equal(time.Since(first.CreatedDate).Abs() < time.Hour, true)

		backwards := kurrentdb.ReadStreamOptions{Direction: kurrentdb.Backwards, From: kurrentdb.End{}}
		l.equal(must(l.read("order-1", backwards)), []string{"2@order-1", "1@order-1", "0@order-1"})
		l.equal(must(l.read("$ce-cart", kurrentdb.ReadStreamOptions{ResolveLinkTos: true})), []string{"0@cart-1"})
		last := kurrentdb.Position{Commit: written.CommitPosition, Prepare: written.PreparePosition}
		rest := must(l.client.ReadAll(l.ctx, kurrentdb.ReadAllOptions{From: last}, 10))
		l.equal(must(labels(rest)), []string{"2@order-1", "0@cart-1"})
	})
}

func TestMetadataAndDeletionHideEvents(t *testing.T) {
	onBothStores(t, func(l *leat) {
		l.append("order-1", 3)
		var metadata kurrentdb.StreamMetadata
		metadata.SetMaxCount(1)
		metadata.SetMaxAge(time.Hour)
		must(l.client.SetStreamMetadata(l.ctx, "order-1", kurrentdb.AppendToStreamOptions{}, metadata))
		l.equal(must(l.read("order-1", kurrentdb.ReadStreamOptions{})), []string{"2@order-1"})
		newest := kurrentdb.ReadStreamOptions{Direction: kurrentdb.Backwards, From: kurrentdb.End{}}
		l.equal(*must(l.client.GetStreamMetadata(l.ctx, "order-1", newest)).MaxAge(), time.Hour)

		must(l.client.DeleteStream(l.ctx, "order-1", kurrentdb.DeleteStreamOptions{}))
		_, err := l.read("order-1", kurrentdb.ReadStreamOptions{})
		l.refused(err, kurrentdb.ErrorCodeResourceNotFound)
		l.equal(l.append("order-1", 1).NextExpectedVersion, uint64(3))
	})
}

func TestErrorsHaveTheClientsOwnCodes(t *testing.T) {
	onBothStores(t, func(l *leat) {
		l.append("order-1", 2)
		stale := kurrentdb.AppendToStreamOptions{StreamState: kurrentdb.Revision(0)}
		_, err := l.client.AppendToStream(l.ctx, "order-1", stale, events(1)...)
		l.refused(err, kurrentdb.ErrorCodeWrongExpectedVersion)

		must(l.client.TombstoneStream(l.ctx, "order-1", kurrentdb.TombstoneStreamOptions{}))
		_, err = l.client.AppendToStream(l.ctx, "order-1", kurrentdb.AppendToStreamOptions{}, events(1)...)
		l.refused(err, kurrentdb.ErrorCodeStreamDeleted)
		_, err = l.read("order-1", kurrentdb.ReadStreamOptions{})
		l.refused(err, kurrentdb.ErrorCodeStreamDeleted)
	})
}

func TestAppendsAcrossStreamsAreAtomic(t *testing.T) {
	onBothStores(t, func(l *leat) {
		session := func(streams ...string) error {
			var requests []kurrentdb.AppendStreamRequest
			for _, stream := range streams {
				requests = append(requests, kurrentdb.AppendStreamRequest{
					StreamName:          stream,
					Events:              slices.Values(events(1)),
					ExpectedStreamState: kurrentdb.NoStream{},
				})
			}
			_, err := l.client.MultiStreamAppend(l.ctx, slices.Values(requests))
			return err
		}
		check(l.T, session("order-1", "cart-1"))
		var conflict *kurrentdb.StreamRevisionConflictError
		l.equal(errors.As(session("order-2", "cart-1"), &conflict), true)
		l.equal(conflict.Stream, "cart-1")

		records := []kurrentdb.AppendRecord{{Stream: "order-3", Record: events(1)[0]}}
		cartIsAt := func(revision uint64) kurrentdb.StreamStateCheck {
			return kurrentdb.StreamStateCheck{Stream: "cart-1", ExpectedState: kurrentdb.Revision(revision)}
		}
		_, err := l.client.AppendRecords(l.ctx, records, cartIsAt(5))
		l.refused(err, kurrentdb.ErrorCodeAppendConsistencyViolation)
		must(l.client.AppendRecords(l.ctx, records, cartIsAt(0)))

		all := must(l.client.ReadAll(l.ctx, kurrentdb.ReadAllOptions{}, 10))
		l.equal(must(labels(all)), []string{"0@order-1", "0@cart-1", "0@order-3"})
	})
}

// next describes a subscription's next event or notice, and skips its checkpoints.
func next(subscription *kurrentdb.Subscription) string {
	for {
		switch message := subscription.Recv(); {
		case message.EventAppeared != nil:
			return label(message.EventAppeared)
		case message.CaughtUp != nil:
			return "caught up"
		case message.SubscriptionDropped != nil:
			return "dropped"
		}
	}
}

func TestSubscriptionsCatchUpGoLiveAndResumeAfterAKill(t *testing.T) {
	onBothStores(t, func(l *leat) {
		l.append("cart-1", 1)
		l.append("order-1", 1)
		filter := &kurrentdb.SubscriptionFilter{Type: kurrentdb.StreamFilterType, Regex: "^(?!cart)"}
		subscriptions := []*kurrentdb.Subscription{
			must(l.client.SubscribeToStream(l.ctx, "order-1", kurrentdb.SubscribeToStreamOptions{From: kurrentdb.Start{}})),
			must(l.client.SubscribeToAll(l.ctx, kurrentdb.SubscribeToAllOptions{From: kurrentdb.Start{}, Filter: filter})),
		}
		for _, subscription := range subscriptions {
			l.equal([]string{next(subscription), next(subscription)}, []string{"0@order-1", "caught up"})
		}
		l.append("order-1", 1)
		for _, subscription := range subscriptions {
			l.equal(next(subscription), "1@order-1")
		}

		l.kill()
		l.start()
		l.equal(next(subscriptions[0]), "dropped")
		var resumed *kurrentdb.Subscription
		l.eventually("the client has reconnected", func() bool {
			options := kurrentdb.SubscribeToStreamOptions{From: kurrentdb.Revision(0)}
			resumed, _ = l.client.SubscribeToStream(l.ctx, "order-1", options)
			return resumed != nil
		})
		l.equal(next(resumed), "1@order-1")
	})
}
