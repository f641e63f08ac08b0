package host

import (
	"context"

	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"github.com/reconcile/reconcile/plugins/driver"
	"github.com/reconcile/reconcile/plugins/internal/wire"
)

func encodeIsolation(req *wire.StartRequest, task driver.Task) {
	req.Address, req.SecretsDir = task.Address, []byte(task.SecretsDir)
	for _, m := range task.Mounts {
		req.Mounts = append(req.Mounts, &wire.Mount{
			Source: []byte(m.Source), Target: []byte(m.Target), ReadOnly: m.ReadOnly,
			Propagation: wire.Propagation(m.Propagation), SelinuxLabel: m.SELinuxLabel,
		})
	}
	if l := task.Limits; !l.IsZero() {
		req.Limits = &wire.Limits{MemoryBytes: l.MemoryBytes, ReservedMemoryBytes: l.ReservedMemoryBytes, CpuShares: l.CPUShares}
		for _, cpu := range l.CPUs {
			req.Limits.Cpus = append(req.Limits.Cpus, int32(cpu))
		}
	}
	if n := task.Network; n != nil {
		req.Network = &wire.Network{
			Id: n.ID, Name: n.Name, Hostname: n.Hostname, Mac: n.MAC, Ip: n.IP,
			Dns: &wire.DNS{Servers: n.DNS.Servers, Searches: n.DNS.Searches, Options: n.DNS.Options},
		}
	}
}

// Capabilities returns those of the driver's process, which it launches if need be.
func (c *Client) Capabilities(ctx context.Context) (can driver.Capabilities, err error) {
	c.retire()
	err = c.use(ctx, func(s *session) error {
		return c.call(ctx, s, c.host.limits.call, func(ctx context.Context) error {
			has, err := s.capabilities(ctx)
			can = decodeInfo(&wire.InfoResponse{Capabilities: has}).Capabilities
			return err
		})
	})
	return can, err
}

// fit holds a request against the driver's process, which may be older than the program
// that the job was validated with, and would ignore the fields that it does not know. A
// task can run without its limits, but not without its volumes or its network.
func (c *Client) fit(ctx context.Context, s *session, req *wire.StartRequest, refusal codes.Code) error {
	if len(req.GetMounts()) == 0 && req.GetNetwork() == nil && req.GetLimits() == nil {
		return nil
	}
	can, err := s.capabilities(ctx)
	if err != nil {
		return err
	}
	const remedy = "if it is of an earlier build, kill it, and a new one takes over its tasks"
	switch {
	case len(req.GetMounts()) > 0 && !can.GetMounts():
		return status.Errorf(refusal, "the %s driver's process (pid %d) cannot mount volumes; %s", c.name, s.process.PID, remedy)
	case req.GetNetwork() != nil && !can.GetNetwork():
		return status.Errorf(refusal, "the %s driver's process (pid %d) cannot set up a group's network; %s", c.name, s.process.PID, remedy)
	case req.GetLimits() != nil && !can.GetLimits():
		req.Limits = nil
		s.unlimited.Do(func() {
			c.host.config.Logger.Warn("the driver's process does not enforce resources; "+remedy, "driver", c.name, "pid", s.process.PID)
		})
	}
	return nil
}
