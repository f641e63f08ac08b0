package e2e

import (
	"fmt"
	"os"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

// BenchmarkWebView has 1,000 tasks with three inputs each. It times the overview's load,
// and how soon a file that goes missing or comes back changes the headline.
func BenchmarkWebView(b *testing.B) {
	const inputs = "certificate \"site\" {\n dns_names = [\"a.test\"]\n}\nidentity {\n name = \"api\"\n aud = [\"a\"]\n ttl = \"1h\"\n file = true\n}\n"
	s := newSite(b)
	s.write("shared", "1")
	s.write("value", "1")
	s.write("job.hcl", fmt.Sprintf("job \"j\" {\ngroup \"many\" {\ncount = 999\n%s}\ngroup \"one\" {\n%s}\n}\n",
		shellTask("app", "exec sleep 600", inputs+s.valueFrom("shared", "")), shellTask("app", "exec sleep 600", inputs+s.valueFrom("value", ""))))
	s.start("run", "job.hcl").expect("started ", 1000)
	p := s.openUI()
	p.resize(1200, 800)
	p.Do("Network.disable", nil) // or the browser copies each message to this test
	p.await(".verdict", "(?s)All is well.*1,000 of 1,000")

	var loads, changes []time.Duration
	for b.Loop() {
		began := time.Now()
		p.visit("/")
		loads = append(loads, p.painted("All is well").Sub(began))

		began = time.Now()
		must.NoError(b, os.Remove(s.path("value")))
		changes = append(changes, p.painted("attention").Sub(began))
		began = time.Now()
		s.write("value", "1")
		changes = append(changes, p.painted("All is well").Sub(began))
	}
	for unit, times := range map[string][]time.Duration{"ms/load": loads, "ms/change": changes} {
		slices.Sort(times)
		b.ReportMetric(times[len(times)/2].Seconds()*1000, unit)
	}
	b.ReportMetric(0, "ns/op")
}

// painted returns the time of the frame after the first in which the headline has a text.
func (p *page) painted(text string) time.Time {
	millis, err := strconv.ParseInt(p.eval(fmt.Sprintf(`(async () => {
		const frame = () => new Promise(requestAnimationFrame);
		while (!document.querySelector('h1')?.textContent.includes(%q)) await frame();
		await frame();
		return Date.now();
	})()`, text)), 10, 64)
	must.NoError(p.site.t, err)
	return time.UnixMilli(millis)
}
