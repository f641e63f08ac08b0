package driver

import (
	"context"

	"github.com/reconcile/reconcile/plugins/internal/wire"
)

// UserResolver is a container [Driver] that can tell whom a task will run as, so
// that the engine can give it its files. Its tasks must also have the
// supplementary group [AllocGroup].
type UserResolver interface {
	// ResolveUser is called before each Start, with the same task. Its errors are
	// as Start's.
	ResolveUser(ctx context.Context, task Task) (User, error)
}

// User is a user and group as the host's files know them. Both are -1 if the
// driver cannot tell, as in a user namespace.
type User struct{ UID, GID int }

// AllocGroup is the group through which containers reach alloc/. No user of the
// host should be in it.
const AllocGroup = 65530

func (s *server) ResolveUser(ctx context.Context, req *wire.ResolveUserRequest) (*wire.ResolveUserResponse, error) {
	reply := new(wire.ResolveUserResponse)
	return reply, s.call(req.GetTask().GetId(), func(d Driver) error {
		resolver, ok := d.(UserResolver)
		if !ok {
			return Errorf(ErrUnsupported, "driver %s cannot tell whom a task runs as", s.plugin.Info.Name)
		}
		user, err := resolver.ResolveUser(ctx, decodeTask(req.GetTask()))
		reply.Uid, reply.Gid = int64(user.UID), int64(user.GID)
		return err
	})
}
