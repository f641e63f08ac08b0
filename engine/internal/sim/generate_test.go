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
			g.after = "g0.t"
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
	withParts := rng.IntN(3) == 0
	if withParts {
		addParts(rng, j)
	}
	versions := []*job{j}
	for range 4 {
		j = j.edited(func(j *job) {
			if at := rng.IntN(len(j.groups)); len(j.groups[at].inputs) == 0 || rng.IntN(8) == 0 || (withParts && rng.IntN(2) == 0) {
				reshape(rng, j, at)
			} else {
				randomEdit(rng, &j.groups[at], withVault && j.groups[at].isMain())
			}
		})
		versions = append(versions, j)
	}
	return versions
}

// addParts gives the first group more tasks, and any task a shutdown_delay.
func addParts(rng *rand.Rand, j *job) {
	main := j.groups[0]
	j.groups[0].part = pick(rng, "", leader)
	for _, other := range []group{{task: "m"}, {task: "s", part: sidecar}, {task: "p", part: prestart}, {task: "z", part: poststop}} {
		if rng.IntN(2) == 0 {
			continue
		}
		if other.name, other.count = main.name, main.count; other.isMain() && j.groups[0].part != leader {
			other.after = main.ref()
		}
		if rng.IntN(3) == 0 {
			addInput(rng, &other, false)
		}
		j.groups = slices.Insert(j.groups, 1, other)
	}
	for i := range j.groups {
		if g := &j.groups[i]; !g.runsOnce() {
			g.delay = pick(rng, 0, time.Second, 3*time.Second)
		}
	}
}

// reshape scales, renames or removes a task or its group. A name keeps its part.
func reshape(rng *rand.Rand, j *job, at int) {
	was := j.groups[at]
	inGroup := func(g group) bool { return g.name == was.name }
	var change func(*group)
	switch choice := rng.IntN(6); {
	case choice == 0:
		change = func(g *group) { g.name += "x" }
	case choice == 1:
		change = func(g *group) {
			if g.task == was.task {
				g.task = g.taskName() + "x"
			}
		}
	case choice == 2 && at > 0 && inGroup(j.groups[at-1]):
		j.groups = slices.Delete(j.groups, at, at+1)
		return
	case choice == 3 && !inGroup(j.groups[0]) && !was.apart:
		j.groups = slices.DeleteFunc(j.groups, inGroup)
		return
	default:
		change = func(g *group) { g.count = g.count%3 + 1 }
		if was.count > 1 && choice%2 == 0 {
			change = func(g *group) { g.count-- }
		}
	}
	refs := map[string]string{}
	for i := range j.groups {
		g := &j.groups[i]
		old := g.ref()
		if inGroup(*g) {
			change(g)
		}
		refs[old], g.after = g.ref(), refs[g.after]
	}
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
	switch 1 + rng.IntN(7) {
	case 1:
		g.revision++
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
