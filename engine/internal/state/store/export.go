package store

// Export passes on a copy of the store as it is at one moment, still sealed. [Open]
// opens a backend that holds those changes with key, which need not be the store's own.
func (s *Store) Export(key Key, send func(Change) error) error {
	fork, err := s.Fork()
	if err != nil {
		return err
	}
	if err := fork.Rewrap(key); err != nil {
		return err
	}
	// The receiver gets one copy of each record, so it must be the sound one.
	if _, err := fork.read(formatKey, checkFormat); err != nil {
		return err
	}
	for _, name := range fork.backend.(sparing).spareKeys("") {
		fork.verify(name)
	}
	keys, err := fork.backend.Keys("")
	if err != nil {
		return err
	}
	for _, name := range keys {
		value, err := fork.backend.Get(name)
		if err == nil {
			err = send(Change{name, value})
		}
		if err != nil {
			return err
		}
	}
	return nil
}
