package resource

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// Socket is where a task fetches its SPIFFE identity, and who does. It never holds a secret.
type Socket struct {
	ID      string   `json:"spiffe_id"`
	Path    string   `json:"path"` // as the task sees it
	Streams []Stream `json:"streams"`
}

// Stream is one client of a [Socket].
type Stream struct {
	Call  string      `json:"call"`
	PID   int         `json:"pid"`
	State StreamState `json:"state"`

	// Has says what it has read last, if anything.
	Has string `json:"has,omitempty"`
}

// StreamState says whether a [Stream] has what is on offer.
type StreamState string

// The states.
const (
	StreamCurrent StreamState = "current"
	StreamSending StreamState = "sending"
	StreamLagging StreamState = "lagging" // it has left an update unread for some seconds
	StreamAway    StreamState = "away"    // it has closed, and a rotation waits for it to come back
)

// Count returns the number of streams in each state, with a zero where there is none.
func (s *Socket) Count() map[StreamState]int {
	counts := map[StreamState]int{StreamCurrent: 0, StreamSending: 0, StreamLagging: 0, StreamAway: 0}
	for _, stream := range s.Streams {
		counts[stream.State]++
	}
	return counts
}

// Summary describes the streams for people, with one line for those that are alike.
func (s *Socket) Summary() (lines []string) {
	const maxNamed = 5
	var order []Stream
	pids := map[Stream][]int{}
	for _, stream := range s.Streams {
		like := Stream{Call: stream.Call, State: stream.State, Has: stream.Has}
		if pids[like] == nil {
			order = append(order, like)
		}
		pids[like] = append(pids[like], stream.PID)
	}
	for _, like := range order {
		var named []string
		for i, pid := range slices.Compact(slices.Sorted(slices.Values(pids[like]))) {
			if i == maxNamed {
				named = append(named, "...")
				break
			}
			named = append(named, strconv.Itoa(pid))
		}
		line := fmt.Sprintf("%d %s (pid %s), %s", len(pids[like]), like.Call, strings.Join(named, ", "), like.State)
		if like.Has != "" {
			line += ", with " + like.Has
		}
		lines = append(lines, line)
	}
	if lines == nil {
		return []string{"none"}
	}
	return lines
}
