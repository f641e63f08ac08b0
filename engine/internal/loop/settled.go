package loop

// Settled returns those of the addresses whose views are current: neither the node nor
// anything upstream of it has a pass to come. A view that is taken afterwards shows all
// that had happened before the call.
func (l *Loop) Settled(addresses []Address) map[Address]bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	settled := make(map[Address]bool, len(addresses))
	for _, a := range addresses {
		e := l.entries[a]
		settled[a] = e == nil || l.findUpstream(e, func(e *entry) bool { return e.queued || e.running }) == nil
	}
	return settled
}
