package jobspec

import "testing"

func TestOutsideSignersAreChecked(t *testing.T) {
	vault := func(lines ...string) string { return block(`signer "s"`, block("vault", lines...)) + "\n" }
	login := func(task, namespace, mark string) string {
		return taskBlock(task, block("vault", `namespace = "`+namespace+`"`, `change_mode = "noop"`)+"\n"+`certificate "c" { signer = "s" }`+mark) + "\n"
	}
	runChecks(t, []check{
		{"own ttl", inJob(app + block(`signer "s"`, `vault { role = "web" }`, `ttl = "1h" # here`)), "error: ttl is for a CA whose key is on this host"},
		{"empty role", inJob(app + vault(`role = "" # here`)), "error: role"},
		{"role with a path", inJob(app + vault(`role = "../issue/web" # here`)), "error: role: its name alone"},
		{"mount leaves its path", inJob(app + vault(`role = "web"`, `mount = "pki/../sys" # here`)), "error: mount: a path such as"},
		{"part of a second", inJob(vault(`role = "web"`) + taskBlock("a", block(`certificate "c"`, `signer = "s"`, `ttl = "3500ms" # here`))), "error: whole seconds"},
		{"late renewal", inJob(vault(`role = "web"`) + taskBlock("a", block(`certificate "c"`, `signer = "s"`, `ttl = "1h"`, `renew_after = "1h" # here`))), "warning: 80% of the ttl"},
		{"two namespaces", inJob(vault(`role = "web"`) + login("a", "x", "") + login("b", "y", " # here")), "error: different namespaces"},
	})
}
