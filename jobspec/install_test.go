package jobspec

import "testing"

func TestInstallsAreChecked(t *testing.T) {
	runChecks(t, []check{
		{"relative", inCertificate(block("install", `path = "tls" # here`)), "error: is not an absolute path"},
		{"root", inCertificate(block("install", `path = "/etc/.." # here`)), "error: is the root"},
		{"folder for a file", inTemplate(block("install", `path = "/etc/app/" # here`)), "error: ends in a slash"},
		{"user and group", inCertificate(block("install", `path = "/tls"`, `user = "a:b" # here`)), "error: Put the group in group"},
		{"mode", inCertificate(block("install", `path = "/tls"`, `perms = "rw" # here`)), "error: not an octal file mode"},
		{"token with no file", inTask(block("identity", `file = false # here`, `install { path = "/t" }`)), "error: install copies the token's file"},
		{"absolute destination", inTask(block("template", `data = ""`, `destination = "/etc/app.conf" # here`)), `warning: add install { path = "/etc/app.conf" }`},
	})
}
