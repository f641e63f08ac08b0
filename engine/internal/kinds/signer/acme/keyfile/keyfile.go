// Package keyfile reads the files that an acme block names, in the forms in which CAs and
// name servers hand them out. No error quotes a file, as it may hold a secret.
package keyfile

import (
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"regexp"
	"strings"
	"sync"

	"github.com/reconcile/reconcile/engine/internal/files/taskdir"
	"github.com/reconcile/reconcile/jobspec"
)

// Roots returns the certificates in a ca_file.
func Roots(path string) (*x509.CertPool, error) {
	text, err := read("ca_file", path)
	if err != nil {
		return nil, err
	}
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM([]byte(text)) {
		return nil, fmt.Errorf("ca_file %s holds no certificate in PEM", path)
	}
	return roots, nil
}

// HMAC returns the key in an hmac_key_file.
func HMAC(path string) ([]byte, error) {
	text, err := read("hmac_key_file", path)
	if err != nil {
		return nil, err
	}
	key, ok := decode(text)
	if !ok {
		return nil, fmt.Errorf("hmac_key_file %s must hold only the key, in base64, as the CA gave it", path)
	}
	return key, nil
}

// TSIGKey signs updates of a zone.
type TSIGKey struct {
	Secret    []byte
	Algorithm string // such as hmac-sha256, or "" if the file names none
}

// TSIG returns the key in a secret_file.
func TSIG(path string) (TSIGKey, error) {
	text, err := read("secret_file", path)
	if err != nil {
		return TSIGKey{}, err
	}
	key, ok := parseTSIG(text)
	if !ok {
		return TSIGKey{}, fmt.Errorf("secret_file %s holds neither a secret in base64, nor one key as tsig-keygen, keymgr or certbot has it", path)
	}
	return key, nil
}

var (
	comment = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?m)(?:^|\s)#.*$`) })

	// These find the fields of a key in the configuration of BIND, Knot or certbot.
	secretField = sync.OnceValue(func() *regexp.Regexp {
		return regexp.MustCompile(`(?:\b|_)secret(?:[ \t]*[:=][ \t]*["']?|\s+")([^"'\s]+)`)
	})
	algorithmField = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)(?:\b|_)algorithm[\s:="']+(hmac-\w+)`) })

	// oneLine is [ALGORITHM:]NAME:SECRET, as `nsupdate -y` takes it.
	oneLine = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)^\s*(?:(hmac-\w+):)?[\w.-]+:(\S+)\s*$`) })
)

func parseTSIG(text string) (key TSIGKey, ok bool) {
	text = comment().ReplaceAllString(text, "")
	if secrets := secretField().FindAllStringSubmatch(text, -1); len(secrets) == 1 {
		if field := algorithmField().FindStringSubmatch(text); field != nil {
			key.Algorithm = field[1]
		}
		text = secrets[0][1]
	} else if fields := oneLine().FindStringSubmatch(text); fields != nil {
		key.Algorithm, text = fields[1], fields[2]
	}
	key.Algorithm = strings.ToLower(key.Algorithm)
	key.Secret, ok = decode(text)
	return key, ok
}

// decode takes base64 in either alphabet, which may be padded, quoted or on several lines.
func decode(text string) ([]byte, bool) {
	text = strings.TrimRight(strings.Trim(strings.TrimSpace(text), `"'`), "=\r\n")
	raw, err := base64.RawStdEncoding.DecodeString(strings.NewReplacer("-", "+", "_", "/").Replace(text))
	return raw, err == nil && len(raw) > 0
}

func read(argument, path string) (string, error) {
	text, err := taskdir.Disk().Read(taskdir.Scope{Anywhere: true}, path)
	if err == nil {
		text, err = jobspec.DecodeText(text)
	}
	if err != nil {
		return "", fmt.Errorf("%s: %w", argument, err)
	}
	return string(text), nil
}
