package jobspec

import "testing"

func TestConfirmsAreChecked(t *testing.T) {
	const address = `address = "127.0.0.1:443"`
	runChecks(t, []check{
		{"no port", inCertificate(block("confirm", `address = "example.com" # here`)), "error: is not a host and a port"},
		{"URL", inCertificate(block("confirm", `address = "https://example.com" # here`)), "error: is not a host and a port"},
		{"wildcard", inCertificate(block("confirm", address, `server_name = "*.example.com" # here`)), "error: is not a host name"},
		{"protocol", inCertificate(block("confirm", address, `starttls = "ftp" # here`)), `error: starttls is "postgres"`},
	})
}
