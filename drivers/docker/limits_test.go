package docker

import (
	"encoding/json"
	"fmt"
	"net/http"
	"strings"
	"testing"

	"github.com/moby/moby/api/types/container"
	"github.com/shoenig/test"
	"github.com/shoenig/test/must"

	"github.com/reconcile/reconcile/plugins/driver"
)

func TestLimitsAreAddedToThoseOfTheConfig(t *testing.T) {
	type resources = container.Resources
	for _, c := range []struct {
		own    resources
		limits driver.Limits
		want   resources
	}{
		{},
		{limits: driver.Limits{MemoryBytes: 64, CPUShares: 1}, want: resources{Memory: 64, MemorySwap: 64, CPUShares: 2}},
		{limits: driver.Limits{MemoryBytes: 96, ReservedMemoryBytes: 64}, want: resources{Memory: 96, MemorySwap: 96, MemoryReservation: 64}},
		{limits: driver.Limits{ReservedMemoryBytes: 64, CPUs: []int{0, 3}}, want: resources{MemoryReservation: 64, CpusetCpus: "0,3"}},
		{resources{Memory: 128, MemorySwap: 128}, driver.Limits{MemoryBytes: 64}, resources{Memory: 128, MemorySwap: 128, MemoryReservation: 64}},
		{resources{Memory: 32, MemorySwap: 32, CpusetCpus: "1"}, driver.Limits{MemoryBytes: 64, CPUs: []int{0}}, resources{Memory: 32, MemorySwap: 32, CpusetCpus: "1"}},
	} {
		must.Eq(t, c.want, withLimits(c.own, c.limits))
	}
}

func TestOnlyTheLimitThatADaemonCannotEnforceIsDropped(t *testing.T) {
	asked := make(chan string, 10)
	d := open(t, serve(t, func(w http.ResponseWriter, r *http.Request) {
		switch path := r.URL.Path; {
		case strings.HasSuffix(path, "/containers/create"):
			var request container.CreateRequest
			test.NoError(t, json.NewDecoder(r.Body).Decode(&request))
			host := request.HostConfig
			if asked <- fmt.Sprintf("%d %d %q", host.Memory, host.CPUShares, host.CpusetCpus); host.CpusetCpus != "" {
				answer(w, http.StatusInternalServerError, "the requested cgroup controller `cpuset` is not available")
			} else {
				answer(w, http.StatusBadRequest, "enough")
			}
		case strings.Contains(path, "/containers/"):
			answer(w, http.StatusNotFound, "no such container")
		default:
			answer(w, http.StatusOK, "")
		}
	}), t.TempDir())
	spec := newTask(t, options{})
	spec.Limits = driver.Limits{MemoryBytes: 64, CPUShares: 100, CPUs: []int{1}}
	_, err := d.Start(t.Context(), spec)
	must.ErrorContains(t, err, "enough")
	must.Eq(t, 2, len(asked))
	must.Eq(t, []string{`64 100 "1"`, `64 100 ""`}, []string{<-asked, <-asked})
}
