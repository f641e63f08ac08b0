package jobspec

import "testing"

func TestBundlesAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"unknown signer in bundle", inTask(`ca_bundle "b" { signers = ["x"] } # here`), `error: No job declares a signer "x"`},
		{"empty bundle", inTask(`ca_bundle "b" {} # here`), "error: needs signers, files or both"},
	})
}
