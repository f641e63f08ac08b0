package certificate

import (
	"bytes"
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/hex"
	"testing"

	"github.com/shoenig/test/must"
	"software.sslmate.com/src/go-pkcs12"
)

func selfSigned(t *testing.T) (*ecdsa.PrivateKey, *x509.Certificate) {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	must.NoError(t, err)
	template := &x509.Certificate{Subject: pkix.Name{CommonName: "same"}}
	raw, err := x509.CreateCertificate(rand.Reader, template, template, key.Public(), key)
	must.NoError(t, err)
	cert, err := x509.ParseCertificate(raw)
	must.NoError(t, err)
	return key, cert
}

func TestRootsOfOneSubjectHaveAnAliasEach(t *testing.T) {
	_, first := selfSigned(t)
	_, second := selfSigned(t)
	store, err := encodeTruststore([]*x509.Certificate{first, second}, "")
	must.NoError(t, err)
	narrowed := string(bytes.ReplaceAll(store, []byte{0}, nil)) // aliases are UTF-16
	for _, root := range []*x509.Certificate{first, second} {
		sum := sha256.Sum256(root.Raw)
		must.StrContains(t, narrowed, hex.EncodeToString(sum[:]))
	}
}

func TestCertificatesAreEncryptedOnlyWithAPassword(t *testing.T) {
	key, leaf := selfSigned(t)
	_, root := selfSigned(t)
	plainKey, err := x509.MarshalPKCS8PrivateKey(key)
	must.NoError(t, err)
	for _, password := range []string{"", "changeit"} {
		keystore, err := encodeKeystore(key, []*x509.Certificate{leaf, root}, password)
		must.NoError(t, err)
		gotKey, gotLeaf, gotChain, err := pkcs12.DecodeChain(keystore, password)
		must.NoError(t, err)
		must.True(t, key.Equal(gotKey) && leaf.Equal(gotLeaf) && root.Equal(gotChain[0]))
		must.Eq(t, password == "", bytes.Contains(keystore, leaf.Raw))
		must.False(t, bytes.Contains(keystore, plainKey))

		truststore, err := encodeTruststore([]*x509.Certificate{root}, password)
		must.NoError(t, err)
		roots, err := pkcs12.DecodeTrustStore(truststore, password)
		must.NoError(t, err)
		must.True(t, len(roots) == 1 && root.Equal(roots[0]))
		must.Eq(t, password == "", bytes.Contains(truststore, root.Raw))
		_, err = pkcs12.DecodeTrustStore(truststore, "other")
		must.ErrorIs(t, err, pkcs12.ErrIncorrectPassword) // only a MAC can say so
	}
}
