package jobspec

import (
	"strings"
	"testing"
)

func TestSignersAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"signer name", inJob(app + `signer "` + strings.Repeat("a", 129) + `" {} # here`), "error: longer than 128 bytes"},
		{"unknown signer", inJob(`signer "internal" {}` + "\n" + taskBlock("a", `certificate "c" { signer = "interal" } # here`)), `error: Did you mean "internal"?`},
		{"leaf outlasts signer", inCertificate(`ttl = "400d" # here`), `warning: Its ttl is 400d and that of the signer "default" is 365d`},
		{"half a CA", inJob(app + `signer "s" { cert_file = "a" } # here`), "error: both cert_file and key_file"},
		{"ttl of own CA", inJob(app + block(`signer "s"`, `cert_file = "a"`, `key_file = "b"`, `ttl = "1h" # here`)), "error: ttl is for a generated signer"},
	})
}
