package task

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
)

func TestDriverErrorShowsNoValueOfAnInput(t *testing.T) {
	for _, secret := range []string{"CANARY", `CAN"ARY`, `CAN\ARY`, "CAN\nARY", "CAN<é>ARY", "CAN\x01ARY"} {
		inputs := []input{{current: loop.Input[resource.Value]{Value: &resource.Value{Content: resource.Content{Env: map[string]string{"PW": secret}}}}}}
		asJSON, _ := json.Marshal(secret)
		computed := "/opt/" + strings.ToLower(secret)
		config, _ := json.Marshal(map[string]string{"command": computed, "dir": "/work"})
		err := fmt.Errorf("in /work: %s, %[1]q, %s, %q, %q", secret, asJSON, fmt.Sprintf("%q", secret), computed)

		got := redact(err, inputs, config, []byte(`{"command": "/opt/${lower(PW)}", "dir": "/work"}`))
		must.EqError(t, got, `in /work: ${PW}, "${PW}", "${PW}", "\"${PW}\"", "(hidden)"`)
	}
}
