package fields

import (
	"testing"
	"time"

	"github.com/shoenig/test/must"
)

func TestOnlyHarmlessLiteralsAreShown(t *testing.T) {
	s := NewSheet(LiteralsOf([]byte(`job "j" { a = ["web", "--token", "abc", "https://u:p@host"] }`))[0], nil)
	s.Text("literal", "web")
	s.Text("computed", "from a variable")
	s.Text("unset", "")
	s.Hide("always", "web")
	s.Arguments("args", []string{"web", "--token", "abc"})
	s.Opaque("url", "https://u:p@host", "")
	s.Tree("config", map[string]any{"password": "web", "host": "web"}, "")
	shown := map[string]string{}
	for name, f := range s.Set {
		shown[name] = f.Shown
	}
	must.Eq(t, map[string]string{
		"literal": `"web"`, "computed": Hidden, "always": Hidden, "url": Hidden,
		"args[0]": `"web"`, "args[1]": Hidden, "args[2]": Hidden, "config.password": Hidden, "config.host": `"web"`,
	}, shown)
	must.Eq(t, s.Set["literal"].Digest, s.Set["always"].Digest) // so moving a value into a variable is no edit
}

func TestLiteralsOfOneJobAreNotAnothers(t *testing.T) {
	const first = "job \"a\" { x = \"one\" }\n"
	blocks := LiteralsOf([]byte(first + `variable "v" { default = "two" }`))
	must.True(t, blocks[0]["one"])
	must.False(t, blocks[0]["two"])
	must.True(t, blocks[len(first)]["two"])
}

func TestDurationsReadAsTheyAreWritten(t *testing.T) {
	for d, want := range map[time.Duration]string{48 * time.Hour: "2d", 24 * time.Hour: "24h", 90 * time.Minute: "1h30m", 90 * time.Second: "1m30s"} {
		s := NewSheet(nil, nil)
		s.Duration("d", d)
		must.Eq(t, want, s.Set["d"].Shown)
	}
}
