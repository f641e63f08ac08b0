package jobspec

import "testing"

func TestVaultBlocksAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"Vault token in env", inTask(block("vault", "env = true # here", `change_mode = "noop"`)), "warning: keeps the VAULT_TOKEN"},
		{"inherited vault without change_mode", inGroup("vault {} # here\n" + app + taskBlock("b", "")), "warning: vault block has no change_mode"},
	})
}
