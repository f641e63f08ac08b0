package servers

import (
	"crypto/rand"
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"testing"

	"github.com/hashicorp/consul/api"
	"github.com/shoenig/test/must"
)

// Consul is a development server whose ACLs deny whatever they do not allow. It keeps
// nothing on disk. Its methods have every right, and fail the test on an error.
type Consul struct {
	Address string // HOST:PORT
	Token   string // has every right
	Client  *api.Client

	// Stop kills it.
	Stop func()

	t testing.TB
}

// StartConsul starts a Consul that lasts as long as the test.
func StartConsul(t testing.TB) *Consul {
	t.Helper()
	c := &Consul{Address: FreeAddress(t), Token: rand.Text(), t: t}
	var err error
	c.Client, err = api.NewClient(&api.Config{
		Address: c.Address, Scheme: "http", Token: c.Token, Transport: &http.Transport{DisableKeepAlives: true},
	})
	must.NoError(t, err)
	c.Start()
	return c
}

// Start starts it again after Stop, at the same address and empty.
func (c *Consul) Start() {
	c.t.Helper()
	port := func(address string) string {
		_, port, _ := net.SplitHostPort(address)
		return port
	}
	cmd := exec.Command(Require(c.t, "consul"), "agent", "-dev", "-bind", "127.0.0.1", "-node", "test", "-hcl", fmt.Sprintf(`
disable_update_check = true
log_level = "warn"
connect { enabled = false }
ports { http = %s, server = %s, serf_lan = %s, serf_wan = -1, dns = -1, grpc = -1 }
acl { enabled = true, default_policy = "deny", tokens { master = %[4]q, agent = %[4]q } }`,
		port(c.Address), port(FreeAddress(c.t)), port(FreeAddress(c.t)), c.Token))
	cmd.Env = []string{"HOME=" + c.t.TempDir()}
	c.Stop = runDaemon(c.t, cmd, os.Kill, func() bool {
		if _, _, err := c.Client.ACL().PolicyList(nil); err != nil {
			return false
		}
		// The leader lists the node bare at first. Its agent then adds the meta and the addresses.
		itself, _, _ := c.Client.Catalog().Service("consul", "", nil)
		return len(itself) > 0 && len(itself[0].NodeMeta) > 0
	})
}

// Put sets a key.
func (c *Consul) Put(key, value string) {
	c.t.Helper()
	_, err := c.Client.KV().Put(&api.KVPair{Key: key, Value: []byte(value)}, nil)
	must.NoError(c.t, err)
}

// NewToken returns a token whose policy has the given rules.
func (c *Consul) NewToken(rules string) string {
	c.t.Helper()
	policy, _, err := c.Client.ACL().PolicyCreate(&api.ACLPolicy{Name: rand.Text(), Rules: rules}, nil)
	must.NoError(c.t, err)
	token, _, err := c.Client.ACL().TokenCreate(&api.ACLToken{Policies: []*api.ACLTokenPolicyLink{{ID: policy.ID}}}, nil)
	must.NoError(c.t, err)
	return token.SecretID
}
