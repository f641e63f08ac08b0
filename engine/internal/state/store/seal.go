package store

import (
	"crypto/aes"
	"crypto/cipher"
	"errors"
	"fmt"
)

// recordFormat is the first byte of every sealed value. The rest is AES-256-GCM:
// a nonce, the ciphertext and a tag, which also covers the format and the name.
const recordFormat = 1

var (
	// ErrDamaged says that a record cannot be read.
	ErrDamaged = errors.New("damaged record")
	// ErrNewer says that a later release wrote something.
	ErrNewer = errors.New("written by a newer release of reconcile; upgrade this one")
)

// Sealer encrypts and authenticates named values under one key.
type Sealer struct {
	aead cipher.AEAD
}

// NewSealer returns a Sealer for the key.
func NewSealer(key Key) (*Sealer, error) {
	block, err := aes.NewCipher(key[:])
	if err != nil {
		return nil, err
	}
	aead, err := cipher.NewGCMWithRandomNonce(block)
	if err != nil {
		return nil, err
	}
	return &Sealer{aead}, nil
}

// Seal binds plain to its name, so that one record cannot pass for another.
func (s *Sealer) Seal(name string, plain []byte) []byte {
	out := make([]byte, 1, 1+len(plain)+s.aead.Overhead())
	out[0] = recordFormat
	return s.aead.Seal(out, nil, plain, label(recordFormat, name))
}

// Open undoes Seal.
func (s *Sealer) Open(name string, sealed []byte) ([]byte, error) {
	if len(sealed) == 0 {
		return nil, fmt.Errorf("%w %q: it is empty", ErrDamaged, name)
	}
	plain, err := s.aead.Open(nil, nil, sealed[1:], label(sealed[0], name))
	switch {
	case err != nil:
		return nil, fmt.Errorf("%w %q: it does not match its seal", ErrDamaged, name)
	case sealed[0] > recordFormat:
		// Checked second, so that a stray first byte is damage and not a format.
		return nil, fmt.Errorf("record %q has format %d: %w", name, sealed[0], ErrNewer)
	}
	return plain, nil
}

func label(format byte, name string) []byte {
	return append([]byte{format}, name...)
}
