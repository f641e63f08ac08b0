package ui

import (
	"context"
	"io"
	"net/http"
	"net/http/cookiejar"
	"net/url"
	"os/exec"
	"strings"
	"testing"
	"time"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func serve(t *testing.T) (*Server, *url.URL) {
	t.Helper()
	s, err := Listen(":0", Config{Forecast: func(context.Context, time.Duration) (api.Plan, error) {
		return api.Plan{Changes: []api.Change{{Diff: []api.Difference{{New: "canary"}}}}, Timeline: &api.Timeline{}}, nil
	}})
	must.NoError(t, err)
	must.True(t, s.Local())
	done := make(chan error)
	go func() { done <- s.Serve(t.Context()) }()
	t.Cleanup(func() { must.NoError(t, <-done) })
	u, err := url.Parse(s.URL())
	must.NoError(t, err)
	return s, u
}

func TestOnlyTheHolderOfTheTokenIsAnswered(t *testing.T) {
	s, u := serve(t)
	cookie, data := s.guard.cookieName()+"="+s.guard.cookie, "/data/forecast?until=1h&key="+s.guard.key
	for name, c := range map[string]struct {
		method, path, cookie, host, origin string
		want                               int
	}{
		"no token":                  {path: "/", want: 401},
		"a wrong token":             {path: "/?token=x", want: 401},
		"an empty token":            {path: "/?token=", cookie: s.guard.cookieName() + "=", want: 401},
		"an asset":                  {path: "/assets/app.js", want: 401},
		"the key alone":             {path: data, want: 401},
		"the cookie alone":          {path: "/data/forecast?until=1h", cookie: cookie, want: 401},
		"data by another spelling":  {path: "/%64ata/forecast?until=1h", cookie: cookie, want: 401},
		"a foreign host":            {path: u.RequestURI(), host: "example.test:" + u.Port(), want: 403},
		"a foreign address":         {path: data, cookie: cookie, host: "192.0.2.1", want: 403},
		"another port as an origin": {path: data, cookie: cookie, origin: "http://127.0.0.1:1", want: 403},
		"a write":                   {method: "POST", path: data, cookie: cookie, want: 405},
		"a forecast too far ahead":  {path: strings.Replace(data, "1h", "401d", 1), cookie: cookie, want: 400},
		"an unknown type of event":  {path: "/data/history?type=x&key=" + s.guard.key, cookie: cookie, want: 400},
		"the token":                 {path: u.RequestURI(), want: 303},
		"a page":                    {path: "/graph", cookie: cookie, want: 200},
		"data":                      {path: data, cookie: cookie, origin: "http://" + u.Host, want: 200},
		"a tunnel":                  {path: data, cookie: cookie, host: "localhost:1", want: 200},
	} {
		t.Run(name, func(t *testing.T) {
			request, err := http.NewRequest(c.method, "http://"+u.Host+c.path, nil)
			must.NoError(t, err)
			request.Host, request.Header["Cookie"], request.Header["Origin"] = c.host, []string{c.cookie}, []string{c.origin}
			response, err := http.DefaultTransport.RoundTrip(request)
			must.NoError(t, err)
			defer response.Body.Close()
			body, err := io.ReadAll(response.Body)
			must.NoError(t, err)
			must.Eq(t, c.want, response.StatusCode)
			must.StrNotContains(t, string(body), "canary")
			must.StrHasPrefix(t, "default-src 'none'", response.Header.Get("Content-Security-Policy"))
		})
	}
}

func TestTokenLeadsToTheSameViewOnThisServer(t *testing.T) {
	s, u := serve(t)
	jar, err := cookiejar.New(nil)
	must.NoError(t, err)
	for path, want := range map[string]string{"/graph?select=a&": "/graph?select=a", "//events?": "/events", "/%5Cevents?": "/events"} {
		response, err := (&http.Client{Jar: jar}).Get("http://" + u.Host + path + u.RawQuery)
		must.NoError(t, err)
		must.NoError(t, response.Body.Close())
		must.Eq(t, "http://"+u.Host+want+"#key="+s.guard.key, response.Request.URL.String())
		must.Eq(t, http.StatusOK, response.StatusCode)
	}
}

func TestSuggestedCommandKeepsAnAddressAsOneWord(t *testing.T) {
	const address, dir = `-j/g.0/it's "$(id)"; x`, "/a dir/*"
	commands := commandsFor(api.Detail{Resource: api.Resource{Address: address, Kind: api.TaskKind, State: api.Stopped}}, dir)
	must.Len(t, 1, commands)
	words, err := exec.Command("sh", "-c", `reconcile() { printf '%s|' "$@"; }; `+commands[0]).Output()
	must.NoError(t, err)
	must.Eq(t, "start|--data-dir|"+dir+"|--|"+address+"|", string(words))
}

func TestBatchKeepsTheLatestAndCountsTheRest(t *testing.T) {
	b := batch[int]{limit: 2}
	for i := range 5 {
		b.add(i)
	}
	must.Eq(t, []int{3, 4}, b.items)
	must.Eq(t, 3, b.skipped)
}

func TestLineIsCutOnceWhateverChunksItComesIn(t *testing.T) {
	var s splitter
	var got []line
	long := strings.Repeat("x", maxLineSize-1)
	for _, text := range []string{"a", "b\r\n\n" + long, "yz", "lost\nc\n"} {
		s.split(api.LogChunk{Text: []byte(text)}, func(l line) { got = append(got, l) })
	}
	must.Eq(t, []line{{Text: "a"}, {Text: "b", Continues: true}, {}, {Text: long}, {Text: "y…", Continues: true}, {Text: "c"}}, got)
}
