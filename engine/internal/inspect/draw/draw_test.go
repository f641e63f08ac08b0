package draw

import (
	"io"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline"
	"github.com/reconcile/reconcile/engine/internal/inspect/outline/outlinetest"
)

func drawn(t *testing.T, write func(io.Writer, api.Graph) error, blocks ...string) string {
	t.Helper()
	var out strings.Builder
	must.NoError(t, write(&out, Of([]*outline.Group{outlinetest.Task(t, blocks...).Group})))
	return out.String()
}

func TestTreeUnfoldsEachInputOnce(t *testing.T) {
	must.Eq(t, `j/g/t
├── identity.vault_default [noop]
│   └── issuer.RS256
├── certificate.c [restart]
│   └── signer.default
├── vault [noop]
│   └── identity.vault_default ...
└── template.a [noop]
    ├── certificate.c ...
    ├── vault.read kv/a
    │   └── vault ...
    └── consul.key (computed)
`, drawn(t, Tree, `certificate "c" { change_mode = "restart" }`, `vault { change_mode = "noop" }`,
		outlinetest.Template("a", `{{ file "secrets/c/tls.crt" }}{{ secret "kv/a" }}{{ key (env "A") }}`)))
}

func TestLabelsCannotBreakOutOfTheirQuotes(t *testing.T) {
	block := outlinetest.Template(`a"<b>`, "x")
	must.StrContains(t, drawn(t, DOT, block), `[label="template.a\"<b>", shape=ellipse]`)
	must.StrContains(t, drawn(t, Mermaid, block), `("template.a#34;#60;b#62;")`)
}
