package sim

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"time"
)

// randomJobs returns a job, and what some edits in a row make of it.
func randomJobs(rng *rand.Rand) []*job {
	j := &job{signerTTL: pick(rng, 12*time.Minute, 20*time.Minute, 40*time.Minute)}
	withVault := rng.IntN(4) == 0
	for i := range 1 + rng.IntN(2) {
		g := group{name: fmt.Sprint("g", i), count: pick(rng, 1, 1, 2)}
		if i > 0 && rng.IntN(3) == 0 {
			g.after = "g0"
		} else {
			g.apart = i > 0 && withVault
		}
		if withVault && rng.IntN(3) > 0 {
			addLogin(rng, &g)
		}
		for range 1 + rng.IntN(3) {
			addInput(rng, &g, withVault)
		}
		j.groups = append(j.groups, g)
	}
	versions := []*job{j}
	for range 4 {
		j = j.edited(func(j *job) { randomEdit(rng, &j.groups[rng.IntN(len(j.groups))], withVault) })
		versions = append(versions, j)
	}
	return versions
}

func randomEdit(rng *rand.Rand, g *group, withVault bool) {
	if withVault && rng.IntN(8) == 0 {
		if g.inputs[0].kind != login {
			addLogin(rng, g)
		} else if len(g.inputs) > 1 {
			g.inputs = g.inputs[1:]
		}
		return
	}
	in := &g.inputs[rng.IntN(len(g.inputs))]
	switch rng.IntN(8) {
	case 0:
		g.revision++
	case 1:
		g.count = g.count%3 + 1
	case 2:
		addInput(rng, g, withVault)
	case 3:
		// Nothing reads the last one.
		g.inputs = g.inputs[:max(1, len(g.inputs)-1)]
	case 4:
		randomMode(rng, in)
	case 5:
		randomLife(rng, in)
	default:
		in.revision++
	}
}

// addLogin gives a task a vault block, as its first input.
func addLogin(rng *rand.Rand, g *group) {
	in := input{kind: login, name: "vault"}
	randomMode(rng, &in)
	g.inputs = slices.Insert(g.inputs, 0, in)
}

func addInput(rng *rand.Rand, g *group, withVault bool) {
	in := input{kind: pick(rng, identity, certificate, certificate, bundle, template, template, template)}
	if withVault && rng.IntN(2) == 0 {
		in.kind = template
	}
	in.name = fmt.Sprintf("%.2s%d", in.kind, len(slices.DeleteFunc(slices.Clone(g.inputs), func(in input) bool { return in.kind == login })))
	if in.kind == template {
		in.env, in.wait = rng.IntN(4) == 0, pick(rng, 0, 0, 0, time.Second)
		readable := []string{fromFile, fromRemote, fromVariable}
		if withVault {
			readable = append(readable, fromKV, fromLease, fromLease, fromLease)
		}
		for _, other := range g.inputs {
			if other.kind == identity || (!in.env && other.kind != login) {
				readable = append(readable, other.name)
			}
		}
		in.reads = slices.Compact([]string{pick(rng, readable...), pick(rng, readable...)})
	}
	randomLife(rng, &in)
	randomMode(rng, &in)
	g.inputs = append(g.inputs, in)
}

func randomMode(rng *rand.Rand, in *input) {
	in.mode, in.splay = pick(rng, noop, restart, script, hup, hup, usr1), pick(rng, 0, 0, 3*time.Second)
	if in.env {
		in.mode = restart
	}
}

func randomLife(rng *rand.Rand, in *input) {
	if in.kind == identity || in.kind == certificate {
		in.ttl = pick(rng, 5*time.Minute, 8*time.Minute, 15*time.Minute)
	}
	if in.kind == bundle || in.kind == certificate {
		in.signers = pick(rng, []string{"a"}, []string{"a"}, []string{"a"}, []string{"a", "b"}, []string{"b", "a"})
	}
}
