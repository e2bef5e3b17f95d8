package interop

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/kurrent-io/KurrentDB-Client-Go/kurrentdb"
)

func TestADiscoveringClientFindsTheServer(t *testing.T) {
	onBothStores(t, func(l *leat) {
		l.append("order-1", 1)
		for _, form := range []string{"kurrentdb+discover://%s?tls=false", "kurrentdb://%[1]s,%[1]s?tls=false"} {
			l.client = l.connect(fmt.Sprintf(form, l.address))
			l.equal(must(l.read("order-1", kurrentdb.ReadStreamOptions{})), []string{"0@order-1"})
		}
	})
}

func TestOnlyTheRightPasswordIsLetIn(t *testing.T) {
	directory := t.TempDir()
	certificate, key := filepath.Join(directory, "tls.crt"), filepath.Join(directory, "tls.key")
	request := strings.Fields("req -x509 -newkey rsa:2048 -nodes -subj /CN=leat -addext subjectAltName=DNS:localhost " +
		"-addext basicConstraints=critical,CA:FALSE")
	must(exec.Command("openssl", append(request, "-out", certificate, "-keyout", key)...).Output())
	password := filepath.Join(directory, "password")
	check(t, os.WriteFile(password, []byte("Secret-42\n"), 0o600))

	onBothStores(t, func(l *leat) {
		appendAs := func(login string) error {
			address := strings.Replace(l.address, "127.0.0.1", "localhost", 1)
			client := l.connect("kurrentdb+discover://" + login + address + "?tlsCAFile=" + certificate)
			_, err := client.AppendToStream(l.ctx, "order-1", kurrentdb.AppendToStreamOptions{}, events(1)...)
			return err
		}
		check(l.T, appendAs("admin:Secret-42@"))
		l.refused(appendAs("admin:changeit@"), kurrentdb.ErrorCodeUnauthenticated)
		l.refused(appendAs(""), kurrentdb.ErrorCodeAccessDenied)
	}, "--tls-cert", certificate, "--tls-key", key, "--admin-password-file", password)
}
