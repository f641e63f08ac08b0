package query

import (
	"encoding/json"
	"testing"

	"github.com/shoenig/test/must"
)

func TestAQueryIsShownWithoutItsArgumentsOrAHiddenPath(t *testing.T) {
	for q, want := range map[Query]string{
		{Kind: Services}:                                        "services",
		{Kind: Service, Path: "web", Tag: "v1"}:                 "service v1.web",
		{Kind: VaultWrite, Path: "p", Args: `{"pw":"x"}`}:       "vault.write p",
		{Kind: Service, Path: "x", Tag: "x", Alias: "hidden-1"}: "service hidden-1",
	} {
		must.Eq(t, want, q.String())
	}
}

func TestTheLongestNameOfAServiceWins(t *testing.T) {
	q := Query{Kind: Service, Tag: "a.b", Path: "c"}
	for want, names := range map[[2]string][]string{
		{"a.b.c", ""}: {"c", "b.c", "a.b.c"},
		{"b.c", "a"}:  {"c", "b.c"},
		{"c", "a.b"}:  {"a", "a.b"},
	} {
		name, tag := q.Service(names)
		must.Eq(t, want, [2]string{name, tag})
	}
}

// An answer's version is the digest of this form, so a field that is empty must not show in it.
func TestTheStoredForm(t *testing.T) {
	for want, v := range map[string]any{
		`{"kind":"file","path":"p"}`: Query{Kind: File, Path: "p"},
		`{"kind":"consul.service","path":"p","args":"a","tag":"t","near":"n","datacenter":"d","namespace":"s","alias":"h"}`: Query{
			Kind: ConsulService, Path: "p", Args: "a", Tag: "t", Near: "n", Datacenter: "d", Namespace: "s", Alias: "h",
		},
		`{}`: Answer{},
		`{"pairs":[{"path":"p","value":"dg=="}]}`:                                                            Answer{Pairs: []Pair{{Path: "p", Value: []byte("v")}}},
		`{"instances":[{"id":"i","name":"","address":"","port":0,"status":"","node":"","node_address":""}]}`: Answer{Instances: []Instance{{ID: "i"}}},
	} {
		got, err := json.Marshal(v)
		must.NoError(t, err)
		must.Eq(t, want, string(got))
	}
}
