// Package pki makes and encodes keys and X.509 certificates. It keeps no state.
package pki

import (
	"crypto"
	"crypto/ecdsa"
	"crypto/ed25519"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/rsa"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"
	"strings"

	"github.com/reconcile/reconcile/jobspec"
)

// NewKey generates a private key.
func NewKey(t jobspec.KeyType) (crypto.Signer, error) {
	switch t {
	case jobspec.ECDSAP256:
		return ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	case jobspec.ECDSAP384:
		return ecdsa.GenerateKey(elliptic.P384(), rand.Reader)
	case jobspec.Ed25519:
		_, key, err := ed25519.GenerateKey(rand.Reader)
		return key, err
	case jobspec.RSA2048:
		return rsa.GenerateKey(rand.Reader, 2048)
	case jobspec.RSA4096:
		return rsa.GenerateKey(rand.Reader, 4096)
	}
	return nil, fmt.Errorf("unknown key type %q", t)
}

// EncodeKey returns a private key as PKCS #8 PEM.
func EncodeKey(key crypto.Signer) ([]byte, error) {
	der, err := x509.MarshalPKCS8PrivateKey(key)
	if err != nil {
		return nil, err
	}
	return pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: der}), nil
}

// DecodeKey reads the first private key in PEM text: PKCS #8, PKCS #1 or SEC 1.
func DecodeKey(text []byte) (crypto.Signer, error) {
	text, err := jobspec.DecodeText(text)
	if err != nil {
		return nil, err
	}
	for block, rest := pem.Decode(text); block != nil; block, rest = pem.Decode(rest) {
		if !strings.HasSuffix(block.Type, "PRIVATE KEY") {
			continue
		}
		if block.Type == "ENCRYPTED PRIVATE KEY" || strings.Contains(block.Headers["Proc-Type"], "ENCRYPTED") {
			return nil, errors.New("the key is encrypted; decrypt it with `openssl pkey`")
		}
		if key, err := x509.ParseECPrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		if key, err := x509.ParsePKCS1PrivateKey(block.Bytes); err == nil {
			return key, nil
		}
		key, _ := x509.ParsePKCS8PrivateKey(block.Bytes)
		if signer, ok := key.(crypto.Signer); ok {
			return signer, nil
		}
		return nil, errors.New("the key is not an RSA, ECDSA or Ed25519 key in PKCS #8, PKCS #1 or SEC 1 form")
	}
	return nil, errors.New("it holds no private key in PEM form")
}
