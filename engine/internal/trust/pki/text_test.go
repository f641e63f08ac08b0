package pki

import (
	"crypto/x509"
	"testing"
	"time"

	"github.com/shoenig/test/must"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"

	"github.com/reconcile/reconcile/jobspec"
)

func TestPEMIsReadInEachEncodingThatHasAMark(t *testing.T) {
	key, err := NewKey(jobspec.ECDSAP256)
	must.NoError(t, err)
	template := &x509.Certificate{IsCA: true, NotAfter: time.Now()}
	root, err := Sign(template, key.Public(), template, key)
	must.NoError(t, err)
	private, err := EncodeKey(key)
	must.NoError(t, err)

	for _, e := range []encoding.Encoding{unicode.UTF8, unicode.UTF8BOM, unicode.UTF16(unicode.LittleEndian, unicode.UseBOM), unicode.UTF16(unicode.BigEndian, unicode.UseBOM)} {
		saved, err := e.NewEncoder().Bytes(append(Encode(root), private...))
		must.NoError(t, err)
		certs, err := Decode(saved)
		must.NoError(t, err)
		must.True(t, root.Equal(certs[0]))
		got, err := DecodeKey(saved)
		must.NoError(t, err)
		must.Eq(t, key.Public(), got.Public())
	}
}
