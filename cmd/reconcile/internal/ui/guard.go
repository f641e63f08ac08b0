package ui

import (
	"crypto/rand"
	"crypto/subtle"
	"net"
	"net/http"
	"net/netip"
	"net/url"
	"strconv"
	"strings"
)

// dataPath starts the path of all that tells of the engine or the jobs.
const dataPath = "/data/"

const contentPolicy = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; " +
	"base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// guard lets in the browser that has opened the printed URL, and nobody else.
//
// The token is exchanged for a cookie and a key. A browser sends a cookie to every port
// of a host, so any other local server that it visits learns it. The key is kept in the
// page's own storage, which is per port, and data takes both.
type guard struct {
	host string
	port int

	token, cookie, key string
}

func newGuard(host string, port int) guard {
	return guard{host: host, port: port, token: rand.Text(), cookie: rand.Text(), key: rand.Text()}
}

func (g guard) url() string {
	host := g.host
	if ip, err := netip.ParseAddr(host); err == nil && ip.IsUnspecified() {
		host = "127.0.0.1"
	}
	return "http://" + net.JoinHostPort(host, strconv.Itoa(g.port)) + "/?token=" + g.token
}

func (g guard) cookieName() string { return "reconcile-ui-" + strconv.Itoa(g.port) }

func (g guard) wrap(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		header := w.Header()
		header.Set("Content-Security-Policy", contentPolicy)
		header.Set("Cross-Origin-Resource-Policy", "same-origin")
		header.Set("X-Content-Type-Options", "nosniff")
		header.Set("Referrer-Policy", "no-referrer")
		header.Set("Cache-Control", "no-store")

		query, origin := r.URL.Query(), r.Header.Get("Origin")
		switch {
		case !g.isOurHost(r):
			http.Error(w, "This server does not answer to that host name. Open the URL that `reconcile ui` printed.", http.StatusForbidden)
		case origin != "" && origin != "http://"+r.Host:
			http.Error(w, "This server does not answer other sites.", http.StatusForbidden)
		case r.Method == http.MethodGet && same(query.Get("token"), g.token):
			g.exchange(w, r)
		case !g.hasCookie(r), strings.HasPrefix(r.URL.Path, dataPath) && !same(query.Get("key"), g.key):
			http.Error(w, "Open the URL that `reconcile ui` printed. It has a token, which is new each time that the command starts.", http.StatusUnauthorized)
		default:
			next.ServeHTTP(w, r)
		}
	})
}

// isOurHost refuses a name that some other site's DNS has pointed here. It ignores the
// port, which differs at the near end of an SSH tunnel.
func (g guard) isOurHost(r *http.Request) bool {
	host := (&url.URL{Host: r.Host}).Hostname()
	if strings.EqualFold(host, "localhost") || strings.EqualFold(host, g.host) {
		return true
	}
	ip, err := netip.ParseAddr(host)
	local, _ := r.Context().Value(http.LocalAddrContextKey).(*net.TCPAddr)
	return err == nil && (ip.IsLoopback() || (local != nil && ip == local.AddrPort().Addr().Unmap()))
}

// exchange sends the browser on to the same view, with no token in its address.
func (g guard) exchange(w http.ResponseWriter, r *http.Request) {
	// A strict cookie would be left out when the URL is followed from another site.
	http.SetCookie(w, &http.Cookie{Name: g.cookieName(), Value: g.cookie, Path: "/", HttpOnly: true, SameSite: http.SameSiteLaxMode})
	query := r.URL.Query()
	query.Del("token")
	to := url.URL{Path: "/" + strings.TrimLeft(r.URL.Path, `/\`), RawQuery: query.Encode(), Fragment: "key=" + g.key}
	http.Redirect(w, r, to.String(), http.StatusSeeOther)
}

func (g guard) hasCookie(r *http.Request) bool {
	c, err := r.Cookie(g.cookieName())
	return err == nil && same(c.Value, g.cookie)
}

func same(a, b string) bool { return subtle.ConstantTimeCompare([]byte(a), []byte(b)) == 1 }
