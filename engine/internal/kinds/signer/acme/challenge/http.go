package challenge

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"regexp"
	"strings"
	"sync"

	"github.com/mholt/acmez/v3/acme"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/jobspec"
)

const httpFolder = "/.well-known/acme-challenge/"

// validToken is what RFC 8555 allows. Anything else could name a file elsewhere.
var validToken = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^[\w-]{1,200}$`) })

// httpPorts has key authorizations by token.
var httpPorts = ports[string]{serve: func(server *http.Server, l net.Listener, find func(string) (string, bool)) {
	server.Handler = http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, ok := find(strings.TrimPrefix(r.URL.Path, httpFolder))
		if !ok {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/octet-stream")
		_, _ = io.WriteString(w, answer)
	})
	_ = server.Serve(l) // until it is closed
}}

type httpSolver struct {
	immediate
	host taskdir.Host
	loan *loan
	spec *jobspec.HTTP01
}

func (httpSolver) Type() string { return acme.ChallengeTypeHTTP01 }

func (s httpSolver) Prepare(_ context.Context, p Proof) (Proof, error) {
	if !validToken().MatchString(p.Token) {
		return p, errors.New("the CA sent a token that is not base64url")
	}
	return p, nil
}

func (s httpSolver) Place(ctx context.Context, p Proof) error {
	if s.spec.Webroot == "" {
		if err := httpPorts.offer(s.spec.Listen, p.Token, p.KeyAuthorization, func() {}); err != nil {
			return fmt.Errorf("%w; if a web server has that port, give http_01 a webroot that it serves", err)
		}
		return nil
	}
	// The file is written even if the port is free, as a firewall rule may send its traffic elsewhere.
	if err := s.host.WriteFile(s.file(p), []byte(p.KeyAuthorization), 0o644); err != nil {
		return err
	}
	if s.spec.Listen != "" {
		// A webroot says that some task is to own the port. If it does already, it serves the file.
		_ = httpPorts.offer(s.spec.Listen, p.Token, p.KeyAuthorization, s.loan.take(ctx))
	}
	return nil
}

func (s httpSolver) Remove(_ context.Context, p Proof) error {
	httpPorts.withdraw(s.spec.Listen, p.Token)
	if s.spec.Webroot == "" {
		return nil
	}
	return s.host.Remove(s.file(p))
}

func (s httpSolver) file(p Proof) string { return filepath.Join(s.spec.Webroot, httpFolder, p.Token) }
