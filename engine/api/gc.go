package api

// Garbage is what is left on disk of a task that no job has any more.
type Garbage struct {
	// Address is that of the task, or of its instance or job if nothing of those is in use.
	Address string   `json:"address"`
	Paths   []string `json:"paths"`
	Bytes   int64    `json:"bytes"`

	// Error says why it is not removed, or not wholly.
	Error string `json:"error,omitempty"`
}
