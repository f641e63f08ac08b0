package ui

import (
	"encoding/json"
	"net/http"
	"time"

	"github.com/reconcile/reconcile/engine/api"
	"github.com/reconcile/reconcile/jobspec"
)

const maxAhead = 400 * 24 * time.Hour

// forecast is a plan's timeline. It leaves out the plan's diffs, which quote the job files.
type forecast struct {
	Error    string        `json:"error,omitempty"`
	Timeline *api.Timeline `json:"timeline,omitempty"`

	// Places has those of the timeline's addresses.
	Places map[string]api.Place `json:"places,omitempty"`
}

func (s *Server) serveForecast(w http.ResponseWriter, r *http.Request) {
	ahead, err := jobspec.ParseDuration(r.URL.Query().Get("until"))
	if err != nil || ahead <= 0 || ahead > maxAhead {
		http.Error(w, "until must be a duration of at most 400d", http.StatusBadRequest)
		return
	}
	// One at a time, as each may keep a core busy.
	select {
	case s.forecasting <- struct{}{}:
		defer func() { <-s.forecasting }()
	case <-r.Context().Done():
		return
	}
	plan, err := s.config.Forecast(r.Context(), ahead)
	f := forecast{Timeline: plan.Timeline, Places: map[string]api.Place{}}
	if err != nil {
		f = forecast{Error: err.Error()}
	} else if f.Timeline != nil {
		for _, t := range f.Timeline.Tallies {
			f.Places[t.Address] = api.PlaceOf(t.Address)
		}
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(f) // the browser has gone
}
