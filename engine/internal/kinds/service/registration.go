package service

import (
	"cmp"
	"encoding/json"
	"fmt"
	"maps"
	"net"
	"slices"
	"strconv"
	"strings"

	"github.com/hashicorp/consul/api"

	"github.com/reconcile/reconcile/engine/internal/loop"
	"github.com/reconcile/reconcile/engine/internal/resource"
	"github.com/reconcile/reconcile/engine/internal/sources/consul"
	"github.com/reconcile/reconcile/engine/internal/task"
	"github.com/reconcile/reconcile/jobspec"
)

// checkTTL is how long Consul believes what the engine last said of a check.
const checkTTL = "30s"

// registration is a service block in one instance, as Consul is told of it.
type registration struct {
	slot    string
	service api.AgentServiceRegistration // its checks have the status that the job gives them at first
	tasks   []*task.Definition

	// verdicts has, for each check, the nodes that probe it here. A group's check has one in each task.
	verdicts [][]verdict
}

type verdict struct{ check, task loop.Address }

// plan gathers the services whose provider is Consul. A group's service is one for all its tasks.
func (r *Registrar) plan(tasks []*task.Definition) (all []*registration) {
	byBlock, slots := map[string]*registration{}, resource.Names{}
	for _, def := range tasks {
		t, checks := def.Task, def.Checks
		for _, spec := range t.Spec.Services {
			own := checks[:len(spec.Checks)]
			if checks = checks[len(own):]; spec.Consul == nil {
				continue
			}
			address, port := t.Endpoint(spec.Address, spec.Port)
			block := fmt.Sprintf("%q %q %q %d %q", t.Address.Instance(), spec.Name, address, port, spec.Tags)
			if def.Leaving != task.NotDismissed && byBlock[block] != nil && byBlock[block].tasks[0].Leaving == task.NotDismissed {
				continue // those that are leaving come last, and take no service from those that stay
			}
			if byBlock[block] == nil {
				slot := slots.Unique(string(t.Address.Instance()) + "/" + spec.Name)
				byBlock[block] = &registration{slot: r.prefix + r.env.Store.Digest("consul slot", []byte(slot))[:12] + "-", service: serviceOf(spec, address, port)}
				all = append(all, byBlock[block])
			}
			byBlock[block].add(def, spec, own)
		}
	}
	for _, s := range all {
		encoded, _ := json.Marshal(s.service) // it is plain data
		s.service.ID = s.slot + r.env.Store.Digest("consul service", encoded)[:8]
		for i, c := range s.service.Checks {
			c.CheckID = s.service.ID + ":" + strconv.Itoa(i+1)
		}
	}
	return all
}

func serviceOf(spec *jobspec.ServiceBlock, address string, port int) api.AgentServiceRegistration {
	c := spec.Consul
	s := api.AgentServiceRegistration{
		Name: spec.Name, Address: address, Port: port, Tags: spec.Tags, EnableTagOverride: c.EnableTagOverride,
		Meta: map[string]string{"external-source": "reconcile"}, Weights: &api.AgentWeights{Passing: c.PassingWeight, Warning: c.WarningWeight},
		TaggedAddresses: map[string]api.ServiceAddress{},
	}
	maps.Copy(s.Meta, c.Meta)
	for name, a := range c.TaggedAddresses {
		s.TaggedAddresses[name] = api.ServiceAddress{Address: a.Host, Port: cmp.Or(a.Port, port)}
	}
	return s
}

// add puts a task behind the service. probes are the nodes of its checks.
func (s *registration) add(def *task.Definition, spec *jobspec.ServiceBlock, probes []loop.Address) {
	if !slices.Contains(s.tasks, def) {
		s.tasks = append(s.tasks, def)
	}
	for i, written := range spec.Checks {
		c := checkOf(def.Task, spec, written)
		at := slices.IndexFunc(s.service.Checks, func(other *api.AgentServiceCheck) bool {
			return other.Name == c.Name && other.TTL == c.TTL && other.HTTP == c.HTTP && other.TCP == c.TCP && other.GRPC == c.GRPC
		})
		if at < 0 {
			at, s.service.Checks, s.verdicts = len(s.verdicts), append(s.service.Checks, c), append(s.verdicts, nil)
		}
		s.verdicts[at] = append(s.verdicts[at], verdict{probes[i], def.Task.Address})
	}
}

// checkOf has Consul run a check if it can, so that health stays true while no engine runs.
// It cannot enter a task, and does not know the roots that the engine trusts.
func checkOf(t *resource.Task, service *jobspec.ServiceBlock, c jobspec.Check) *api.AgentServiceCheck {
	out := &api.AgentServiceCheck{Name: c.Name, Notes: c.Notes, Status: c.InitialStatus}
	if c.Type == jobspec.CheckScript || c.UsesTLS() && (!c.TLSSkipVerify || c.TLSServerName != "") {
		out.TTL = checkTTL
		return out
	}
	out.Interval, out.Timeout, out.TLSSkipVerify = c.Interval.String(), c.Timeout.String(), c.UsesTLS()
	out.SuccessBeforePassing, out.FailuresBeforeWarning, out.FailuresBeforeCritical = c.SuccessBeforePassing, c.FailuresBeforeWarning, c.FailuresBeforeCritical
	host, port := t.Endpoint(service.Address, c.Port)
	switch address := net.JoinHostPort(host, strconv.Itoa(port)); c.Type {
	case jobspec.CheckHTTP:
		out.HTTP, out.Method, out.Header, out.Body = c.Protocol+"://"+address+c.Path, c.Method, c.Header, c.Body
	case jobspec.CheckGRPC:
		out.GRPC, out.GRPCUseTLS = strings.TrimSuffix(address+"/"+c.GRPCService, "/"), c.GRPCUseTLS
	default:
		out.TCP = address
	}
	return out
}

// entry returns what Consul should have of the service now, or false for nothing.
func (s *registration) entry(p *loop.Pass) (e consul.Entry, wanted bool) {
	service, processes := s.service, map[loop.Address]string{}
	e = consul.Entry{Service: &service, Slot: s.slot, Outputs: map[string]string{}}
	for _, def := range s.tasks {
		in := loop.Observe[resource.TaskState](p, def.Task.Address)
		switch state := in.Value; {
		case in.Defined && (state == nil || state.Unknown):
			e.Wait = true
		case state == nil || state.ProcessID == "" || state.Stopping || state.Down:
			return e, false
		default:
			// It listens where it did, until its turn comes to restart.
			processes[def.Task.Address], e.Keep = state.ProcessID, e.Keep || def.Outdates(state)
		}
	}
	service.Checks = nil
	for i, planned := range s.service.Checks {
		c := *planned
		c.Status, e.Outputs[c.CheckID] = statusOf(p, s.verdicts[i], processes)
		// Consul's own first probe may be an interval away, so it starts from our verdict.
		if c.Status = cmp.Or(c.Status, planned.Status); c.Status == "" {
			e.Wait = true
		}
		service.Checks = append(service.Checks, &c)
	}
	return e, true
}

// statusOf returns the worst of some verdicts and its cause, or "" while one has yet to come.
func statusOf(p *loop.Pass, verdicts []verdict, processes map[loop.Address]string) (status, output string) {
	status = api.HealthPassing
	for _, v := range verdicts {
		in := loop.Observe[resource.Health](p, v.check)
		switch health := in.Value; {
		case health == nil || health.ProcessID != processes[v.task]:
			if status == api.HealthPassing {
				status = ""
			}
		case health.Passing || status == api.HealthCritical:
		default:
			if status = api.HealthCritical; health.Warning {
				status = api.HealthWarning
			}
			if in.Err != nil {
				output = in.Err.Error()
			}
		}
	}
	return status, output
}
