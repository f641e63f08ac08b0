//go:build !linux

package taskdir

// CheckRoom is for Linux only.
func CheckRoom(string, int64) error { return writable() }

// SyncDisk is for Linux only.
func SyncDisk(string) error { return writable() }
