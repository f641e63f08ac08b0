package store

import (
	"crypto/hmac"
	"crypto/sha256"
	"encoding/hex"
)

// Digest names content that may be secret, in a way that is safe in a key or an
// address: without the store's data key it confirms no guess. Each purpose has its own.
func (s *Store) Digest(purpose string, content []byte) string {
	return hex.EncodeToString(mac(mac(s.dataKey[:], []byte("digest: "+purpose)), content))
}

func mac(key, message []byte) []byte {
	h := hmac.New(sha256.New, key)
	h.Write(message)
	return h.Sum(nil)
}
