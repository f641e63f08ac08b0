package keyfile

import (
	"encoding/base64"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/shoenig/test/must"
	"golang.org/x/text/encoding/unicode"
)

// secret has padding in base64, and the characters in which the two alphabets differ.
var secret = []byte(strings.Repeat("\xff\xff\xfb", 5) + "s")

// tsigForms gives the algorithm that each form names.
var tsigForms = map[string]string{
	"%s\n":                  "",
	"acme:%s\n":             "",
	"hmac-sha384:acme:%s\n": "hmac-sha384",
	"key \"acme\" {\n\talgorithm hmac-sha512;\n\tsecret \"%s\";\n};\n":                                    "hmac-sha512",
	"# hmac-sha1:acme:%[1]s\nkey:\n  - id: acme\n    algorithm: hmac-sha1\n    secret: %[1]s\n":           "hmac-sha1",
	"# The secret: keep it safe\ndns_rfc2136_secret = %s # of ns1\ndns_rfc2136_algorithm = HMAC-SHA512\n": "hmac-sha512",
}

func save(t *testing.T, text string) string {
	path := filepath.Join(t.TempDir(), "key")
	must.NoError(t, os.WriteFile(path, []byte(text), 0o600))
	return path
}

// saved returns files with a text, as different editors write it.
func saved(t *testing.T, text string) []string {
	crlf := strings.ReplaceAll(text, "\n", "\r\n")
	wide, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(crlf)
	must.NoError(t, err)
	return []string{save(t, text), save(t, strings.TrimSpace(text)), save(t, "\ufeff"+crlf), save(t, wide)}
}

func TestKeyAloneIsReadInAnyBase64(t *testing.T) {
	for _, encoding := range []*base64.Encoding{base64.StdEncoding, base64.RawStdEncoding, base64.URLEncoding, base64.RawURLEncoding} {
		text := encoding.EncodeToString(secret)
		for _, typed := range []string{text, " " + text + " \n", `"` + text + `"`, text[:8] + "\n" + text[8:]} {
			for _, path := range saved(t, typed+"\n") {
				hmac, err := HMAC(path)
				must.NoError(t, err)
				must.Eq(t, secret, hmac)
				tsig, err := TSIG(path)
				must.NoError(t, err)
				must.Eq(t, TSIGKey{Secret: secret}, tsig)
			}
		}
	}
}

func TestTSIGKeyIsReadAsEachToolHasIt(t *testing.T) {
	for form, algorithm := range tsigForms {
		for _, path := range saved(t, fmt.Sprintf(form, base64.StdEncoding.EncodeToString(secret))) {
			key, err := TSIG(path)
			must.NoError(t, err, must.Sprint(form))
			must.Eq(t, TSIGKey{secret, algorithm}, key, must.Sprint(form))
		}
	}
}

func TestFileWithNoOneKeyIsRefusedAndNotQuoted(t *testing.T) {
	for _, text := range []string{"", "\n", "my key is hunter22", "hunter22!", `key "a" { secret "hunter22"; }; key "b" { secret "hunter22"; };`} {
		path := save(t, text)
		_, tsig := TSIG(path)
		_, hmac := HMAC(path)
		_, roots := Roots(path)
		for _, err := range []error{tsig, hmac, roots} {
			must.ErrorContains(t, err, path)
			must.StrNotContains(t, err.Error(), "hunter")
		}
	}
}

// Reading a FIFO would hang the engine, and reading a device may never end.
func TestOnlyARegularFileIsRead(t *testing.T) {
	_, err := TSIG(os.DevNull)
	must.ErrorContains(t, err, "regular")
}

func FuzzTSIGKey(f *testing.F) {
	f.Add(secret)
	f.Fuzz(func(t *testing.T, raw []byte) {
		parseTSIG(string(raw))
		want := append([]byte{1}, raw...)
		for form, algorithm := range tsigForms {
			key, ok := parseTSIG(fmt.Sprintf(form, base64.StdEncoding.EncodeToString(want)))
			must.True(t, ok)
			must.Eq(t, TSIGKey{want, algorithm}, key)
		}
	})
}
