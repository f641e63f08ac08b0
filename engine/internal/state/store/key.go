package store

import (
	"bytes"
	"crypto/rand"
	"encoding/base64"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/reconcile/reconcile/jobspec"
)

// Key is a 256-bit secret.
type Key [32]byte

// NewKey returns a random key.
func NewKey() Key {
	var k Key
	_, _ = rand.Read(k[:]) // never fails
	return k
}

// ReadKey reads a key file: 32 bytes in base64.
func ReadKey(path string) (Key, error) {
	text, err := os.ReadFile(path)
	if err == nil {
		text, err = jobspec.DecodeText(text)
	}
	if err != nil {
		return Key{}, fmt.Errorf("reading the key file: %w", err)
	}
	raw, err := base64.StdEncoding.DecodeString(string(bytes.TrimSpace(text)))
	if err != nil || len(raw) != len(Key{}) {
		return Key{}, fmt.Errorf("key file %s must hold 32 random bytes in base64, as from `openssl rand -base64 32`", path)
	}
	return Key(raw), nil
}

// CreateKey writes a new key file, whole or not at all.
func CreateKey(path string) (Key, error) {
	key := NewKey()
	if err := WriteFile(path, []byte(base64.StdEncoding.EncodeToString(key[:])+"\n")); err != nil {
		return Key{}, fmt.Errorf("creating the key file: %w", err)
	}
	return key, nil
}

// WriteFile replaces a file with one of mode 0600, whole or not at all, and returns
// once that is durable.
func WriteFile(path string, content []byte) error {
	f, err := os.CreateTemp(filepath.Dir(path), "."+filepath.Base(path)+"-*")
	if err != nil {
		return err
	}
	defer os.Remove(f.Name())
	_, err = f.Write(content)
	if err := errors.Join(err, f.Sync(), f.Close()); err != nil {
		return err
	}
	return errors.Join(os.Rename(f.Name(), path), syncDir(filepath.Dir(path)))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	return errors.Join(dir.Sync(), dir.Close())
}
