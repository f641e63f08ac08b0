package admin

import (
	"fmt"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/api"
)

func TestHostsGiveTheReasonForTheirTrouble(t *testing.T) {
	well := api.Status{Resources: []api.Resource{{Address: "j/g.0/t", Kind: "task", State: api.Running}}}
	var ill api.Status
	for i := range maxTroubled + 2 {
		ill.Resources = append(ill.Resources, api.Resource{Address: fmt.Sprint("signer.", i), State: api.Stale, Reason: "denied"})
	}
	nodes := NodesOf(map[string][]byte{
		"a": Summarise(well), "b": Summarise(ill), "c": []byte(`{"tasks": 1, "troubled": 1, "trouble": ["store"]}`),
	}, nil)
	must.Eq(t, api.Node{Name: "a", Tasks: 1, Running: 1, Reason: "up_to_date"}, nodes[0])
	must.Eq(t, maxTroubled+2, nodes[1].Troubled)
	must.Eq(t, "denied", nodes[1].Reason)
	must.MapLen(t, maxTroubled, nodes[1].TroubleReasons)
	must.Eq(t, map[string]string{"store": "unrecorded"}, nodes[2].TroubleReasons)

	lagging := withReasons([]api.Node{{Lags: []api.Lag{{Address: "signer.s"}}}})[0]
	must.Eq(t, []string{"trust_lagging", "trust_lagging"}, []string{lagging.Reason, lagging.Lags[0].Reason})
}
