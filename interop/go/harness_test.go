// Tests of Leat through KurrentDB's Go client. Run them with `cargo xtask interop go`.
package interop

import (
	"bufio"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"io"
	"net/url"
	"os"
	"os/exec"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"github.com/kurrent-io/KurrentDB-Client-Go/kurrentdb"
	_ "github.com/lib/pq"
)

const listening = "Leat is listening on "

// A leat is a `leat serve` process on a free loopback port, with a client and a deadline for its test.
type leat struct {
	*testing.T
	ctx     context.Context
	client  *kurrentdb.Client
	address string
	args    []string
	process *exec.Cmd
}

// onBothStores runs body once for each store, on a new server.
func onBothStores(t *testing.T, body func(*leat), flags ...string) {
	for name, store := range map[string]func(*testing.T) string{"sqlite": sqlite, "postgres": postgres} {
		t.Run(name, func(t *testing.T) {
			ctx, cancel := context.WithTimeout(t.Context(), 2*time.Minute)
			defer cancel()
			l := &leat{T: t, ctx: ctx, address: "127.0.0.1:0", args: append([]string{"--db", store(t)}, flags...)}
			l.start()
			t.Cleanup(l.kill)
			l.client = l.connect("kurrentdb://" + l.address + "?tls=false")
			body(l)
		})
	}
}

func (l *leat) start() {
	args := append([]string{"serve", "--listen", l.address}, l.args...)
	l.process = exec.Command(setting(l.T, "LEAT_TEST_BINARY"), args...)
	l.process.Env = slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "LEAT_") })
	l.process.Stderr = l.Output()
	lines := bufio.NewScanner(must(l.process.StdoutPipe()))
	check(l.T, l.process.Start())
	for lines.Scan() {
		if address, found := strings.CutPrefix(lines.Text(), listening); found {
			l.address = address
			return
		}
	}
	l.Fatal("the server ended before it listened")
}

func (l *leat) kill() {
	check(l.T, l.process.Process.Kill())
	// Wait reports the kill as an error.
	_ = l.process.Wait()
}

// connect makes another client, which is closed when the test ends.
func (l *leat) connect(connectionString string) *kurrentdb.Client {
	settings := must(kurrentdb.ParseConnectionString(connectionString))
	settings.Logger = kurrentdb.NoopLogging()
	client := must(kurrentdb.NewClient(settings))
	l.Cleanup(func() { check(l.T, client.Close()) })
	return client
}

func (l *leat) append(stream string, count int) *kurrentdb.WriteResult {
	return must(l.client.AppendToStream(l.ctx, stream, kurrentdb.AppendToStreamOptions{}, events(count)...))
}

// read returns the labels of a stream's events, or the error that ends the read.
func (l *leat) read(stream string, options kurrentdb.ReadStreamOptions) ([]string, error) {
	return labels(must(l.client.ReadStream(l.ctx, stream, options, 1_000)))
}

func (l *leat) eventually(what string, condition func() bool) {
	l.Helper()
	for !condition() {
		select {
		case <-l.ctx.Done():
			l.Fatalf("waited in vain until %s", what)
		case <-time.After(20 * time.Millisecond):
		}
	}
}

func (l *leat) equal(got, want any) {
	l.Helper()
	if !reflect.DeepEqual(got, want) {
		l.Fatalf("got %#v, want %#v", got, want)
	}
}

func (l *leat) refused(err error, want kurrentdb.ErrorCode) {
	l.Helper()
	var refusal *kurrentdb.Error
	if !errors.As(err, &refusal) || refusal.Code() != want {
		l.Fatalf("got %v, want the error code %d", err, want)
	}
}

func events(count int) []kurrentdb.EventData {
	made := make([]kurrentdb.EventData, count)
	for n := range made {
		made[n] = kurrentdb.EventData{
			EventID:     uuid.New(),
			EventType:   "Placed",
			ContentType: kurrentdb.ContentTypeJson,
			Data:        fmt.Appendf(nil, `{"total":%d}`, n),
		}
	}
	return made
}

// label shows an event as REVISION@STREAM.
func label(resolved *kurrentdb.ResolvedEvent) string {
	return fmt.Sprintf("%d@%s", resolved.Event.EventNumber, resolved.Event.StreamID)
}

func labels(read *kurrentdb.ReadStream) ([]string, error) {
	defer read.Close()
	var found []string
	for {
		event, err := read.Recv()
		if errors.Is(err, io.EOF) {
			return found, nil
		} else if err != nil {
			return found, err
		}
		found = append(found, label(event))
	}
}

func sqlite(t *testing.T) string {
	return "sqlite://" + filepath.Join(t.TempDir(), "leat.db")
}

func postgres(t *testing.T) string {
	server := must(url.Parse(setting(t, "LEAT_TEST_POSTGRES_URL")))
	// Unlike libpq, this driver requires TLS by default.
	if os.Getenv("PGSSLMODE") == "" {
		t.Setenv("PGSSLMODE", "disable")
	}
	admin := must(sql.Open("postgres", server.String()))
	name := "leat_test_" + strings.ReplaceAll(uuid.NewString(), "-", "")
	must(admin.Exec("CREATE DATABASE " + name + " TEMPLATE template0"))
	t.Cleanup(func() {
		must(admin.Exec("DROP DATABASE " + name + " WITH (FORCE)"))
		check(t, admin.Close())
	})
	server.Path = name
	return server.String()
}

func setting(t *testing.T, name string) string {
	value := os.Getenv(name)
	if value == "" {
		t.Fatalf("%s is not set: run these tests with `cargo xtask interop go`", name)
	}
	return value
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// must panics on an error, which fails the test after its cleanups have run.
func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
