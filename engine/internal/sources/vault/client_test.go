package vault

import (
	"fmt"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/hashicorp/vault/api"
	"github.com/shoenig/test/must"
)

func TestOnlyVaultsOwnWordEndsALeaseOrMakesASecretAbsent(t *testing.T) {
	for name, c := range map[string]struct {
		status              int
		body                string
		own, outage, denied bool
	}{
		"absent":          {status: 404, body: `{"errors": []}`, own: true},
		"deleted version": {status: 404, body: `{"request_id": "1", "data": {"data": null}}`, own: true},
		"lagging standby": {status: 412, body: `{"errors": ["required index state not present"]}`, outage: true},
		"proxy's page":    {status: 404, body: "404 page not found", outage: true},
		"gateway's JSON":  {status: 404, body: `{"message": "no route"}`, outage: true},
		"TLS port":        {status: 400, body: "Client sent an HTTP request to an HTTPS server.", outage: true},
		"firewall":        {status: 403, body: "<html>", denied: true},
	} {
		t.Run(name, func(t *testing.T) {
			server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
				w.WriteHeader(c.status)
				fmt.Fprint(w, c.body)
			}))
			defer server.Close()
			t.Setenv(api.EnvVaultAddress, server.URL)
			t.Setenv(api.EnvVaultAgentAddr, "")
			now := func() time.Time { return epoch }
			client := &client{FromEnvironment(now, Login{}).Server, now}

			_, err := client.do(t.Context(), caller{}, call{verb: Read, path: "a"})
			must.Eq(t, c.own, statusOf(err) == http.StatusNotFound)
			must.Eq(t, c.outage, isOutage(err))
			must.Eq(t, c.denied, isDenied(classifyLogin(err)))

			for _, l := range []lease{{Token: "t", Renewable: true}, {LeaseID: "a/1", Renewable: true}} {
				l.begin(epoch, time.Hour)
				err := client.extend(t.Context(), caller{}, &l)
				must.Eq(t, c.own, err == nil)
				must.Eq(t, c.own, l.ended(epoch))
			}
		})
	}
}
