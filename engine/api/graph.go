package api

// Graph is the resources of some jobs and what each is made from, as far as the
// files tell. The instances of a group share their nodes, so addresses have no index.
type Graph struct {
	Nodes []GraphNode `json:"nodes"`
	Edges []GraphEdge `json:"edges"`
}

// GraphNode is a resource, or a source that one reads.
type GraphNode struct {
	Address string `json:"address"`
	Kind    string `json:"kind"`

	// Task is the address of the task that it belongs to, if any. Name is the rest of its own.
	Task string `json:"task,omitempty"`
	Name string `json:"name"`
}

// GraphEdge leads from an input to what needs it. One that ends at a task is labelled
// with a change mode, or with why the other task comes first.
type GraphEdge struct {
	From  string `json:"from"`
	To    string `json:"to"`
	Label string `json:"label,omitempty"`
}
