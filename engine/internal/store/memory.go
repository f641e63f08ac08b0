package store

import (
	"slices"
	"strings"
	"sync"
)

// Memory is a [Backend] that lasts as long as the process. Its zero value is empty.
type Memory struct {
	mu     sync.Mutex
	values map[string][]byte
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
	var keys []string
	for key := range m.values {
		if strings.HasPrefix(key, prefix) {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys, nil
}

// Commit implements [Backend].
func (m *Memory) Commit(changes []Change) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.values == nil {
		m.values = map[string][]byte{}
	}
	for _, c := range changes {
		if c.Value == nil {
			delete(m.values, c.Key)
		} else {
			m.values[c.Key] = c.Value
		}
	}
	return nil
}

// Close implements [Backend].
func (m *Memory) Close() error { return nil }
