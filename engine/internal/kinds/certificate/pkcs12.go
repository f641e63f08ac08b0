package certificate

import (
	"bytes"
	"crypto"
	"crypto/hmac"
	"crypto/sha256"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/asn1"
	"encoding/hex"

	"software.sslmate.com/src/go-pkcs12"

	"github.com/reconcile/reconcile/engine/internal/templating/query"
	"github.com/reconcile/reconcile/engine/internal/trust/pki"
)

func encodeStores(pair query.Keypair, password string) (keystore, truststore []byte, err error) {
	key, err := pki.DecodeKey([]byte(pair.Key))
	if err != nil {
		return nil, nil, err
	}
	chain, err := pki.Decode([]byte(pair.Cert))
	if err != nil {
		return nil, nil, err
	}
	roots, err := pki.Decode([]byte(pair.CA))
	if err != nil {
		return nil, nil, err
	}
	if keystore, err = encodeKeystore(key, chain, password); err != nil {
		return nil, nil, err
	}
	truststore, err = encodeTruststore(roots, password)
	return keystore, truststore, err
}

// Java takes an empty password for none, and then skips encrypted certificates in
// silence. So with an empty password the two functions below encrypt no certificate.

func encodeKeystore(key crypto.Signer, chain []*x509.Certificate, password string) ([]byte, error) {
	encrypted, err := pkcs12.Modern2023.Encode(key, chain[0], chain[1:], password)
	if err != nil || password != "" {
		return encrypted, err
	}
	plain, err := pkcs12.Passwordless.Encode(key, chain[0], chain[1:], "")
	if err != nil {
		return nil, err
	}
	// Each holds the certificates and then the key, which Java reads only if it is encrypted.
	certificates, err := partsOf(plain)
	if err != nil {
		return nil, err
	}
	keys, err := partsOf(encrypted)
	if err != nil {
		return nil, err
	}
	return withEmptyPassword(certificates[0], keys[len(keys)-1])
}

func encodeTruststore(roots []*x509.Certificate, password string) ([]byte, error) {
	var entries []pkcs12.TrustStoreEntry
	for _, root := range roots {
		// Java keeps one entry for each alias, and roots may share a subject.
		sum := sha256.Sum256(root.Raw)
		entries = append(entries, pkcs12.TrustStoreEntry{Cert: root, FriendlyName: hex.EncodeToString(sum[:])})
	}
	if password != "" {
		return pkcs12.Modern2023.EncodeTrustStoreEntries(entries, password)
	}
	plain, err := pkcs12.Passwordless.EncodeTrustStoreEntries(entries, "")
	if err != nil {
		return nil, err
	}
	parts, err := partsOf(plain)
	if err != nil {
		return nil, err
	}
	return withEmptyPassword(parts...)
}

// pfx is the outside of a PKCS #12 file (RFC 7292, section 4).
type pfx struct {
	Version int
	Safe    struct {
		Type  asn1.ObjectIdentifier
		Parts []byte `asn1:"explicit,tag:0"`
	}
	MAC struct {
		Digest struct {
			Algorithm pkix.AlgorithmIdentifier
			Sum       []byte
		}
		Salt       []byte
		Iterations int `asn1:"optional,default:1"`
	} `asn1:"optional"`
}

func partsOf(store []byte) (parts []asn1.RawValue, err error) {
	var file pfx
	if _, err = asn1.Unmarshal(store, &file); err == nil {
		_, err = asn1.Unmarshal(file.Safe.Parts, &parts)
	}
	return parts, err
}

// withEmptyPassword makes a file of parts. Its MAC protects nothing, as anyone has the
// password, but some readers refuse a file without one.
func withEmptyPassword(parts ...asn1.RawValue) ([]byte, error) {
	content, err := asn1.Marshal(parts)
	if err != nil {
		return nil, err
	}
	// With one round, and salt and password all zeros, appendix B's key is one hash.
	const macKeyID, block = 3, sha256.BlockSize
	key := sha256.Sum256(append(bytes.Repeat([]byte{macKeyID}, block), make([]byte, 2*block)...))
	mac := hmac.New(sha256.New, key[:])
	mac.Write(content)

	file := pfx{Version: 3}
	file.Safe.Type, file.Safe.Parts = oidData, content
	file.MAC.Digest.Algorithm = pkix.AlgorithmIdentifier{Algorithm: oidSHA256, Parameters: asn1.NullRawValue}
	file.MAC.Digest.Sum, file.MAC.Salt, file.MAC.Iterations = mac.Sum(nil), make([]byte, 16), 1
	return asn1.Marshal(file)
}

var (
	oidData   = asn1.ObjectIdentifier{1, 2, 840, 113549, 1, 7, 1}
	oidSHA256 = asn1.ObjectIdentifier{2, 16, 840, 1, 101, 3, 4, 2, 1}
)
