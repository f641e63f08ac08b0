package store

import (
	"bytes"
	"slices"
	"strings"
	"sync"
)

// Memory is a [Backend] that lasts as long as the process. Its zero value is empty.
type Memory struct {
	mu     sync.Mutex
	values map[string][]byte
	spares map[string][]byte // of a copy: those that differed from their values
}

// Copy returns all that a backend holds.
func Copy(b Backend) (*Memory, error) {
	keys, err := b.Keys("")
	if err != nil {
		return nil, err
	}
	m := &Memory{values: make(map[string][]byte, len(keys))}
	for _, key := range keys {
		if m.values[key], err = b.Get(key); err != nil {
			return nil, err
		}
	}
	if from, ok := b.(sparing); ok {
		m.spares = map[string][]byte{}
		for _, key := range from.spareKeys("") {
			if value, spare := from.copies(key); spare != nil && !bytes.Equal(value, spare) {
				m.spares[key] = spare
			}
		}
	}
	return m, nil
}

// Get implements [Backend].
func (m *Memory) Get(key string) ([]byte, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key], nil
}

// Keys implements [Backend].
func (m *Memory) Keys(prefix string) ([]string, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return keysUnder(m.values, prefix), nil
}

func keysUnder(values map[string][]byte, prefix string) (keys []string) {
	for key := range values {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

func (m *Memory) copies(key string) (value, spare []byte) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.values[key], m.spares[key]
}

func (m *Memory) spareKeys(prefix string) []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return keysUnder(m.spares, prefix)
}

func (m *Memory) mend(key string) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if spare := m.spares[key]; spare != nil {
		m.values[key] = spare
	}
	return nil
}

// Commit implements [Backend].
func (m *Memory) Commit(changes []Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]byte{}
	}
	for _, c := range changes {
		if delete(m.spares, c.Key); c.Value == nil {
			delete(m.values, c.Key)
		} else {
			m.values[c.Key] = c.Value
		}
	}
	return nil
}

// Close implements [Backend].
func (m *Memory) Close() error { return nil }
